package lastword

import (
	"google.golang.org/protobuf/proto"

	"lastword.invalid/lastword/lastwordv1"
)

// EmbedResult is the whole reply to an Embed call.
type EmbedResult struct {
	// Embeddings has one entry for each text, in the request's order.
	Embeddings []*lastwordv1.Embedding
	// Done has the token counts and the model's fingerprint.
	Done *lastwordv1.EmbedDone
}

// origin is a batch or an EmbedDone, which names the model that made the vectors.
type origin interface {
	GetModel() string
	GetModelVersion() int64
	GetFingerprint() string
}

// vectors joins the streams of one Embed call into one result.
type vectors struct {
	request *lastwordv1.EmbedRequest
	result  EmbedResult
	origin  origin
}

func (v *vectors) attempt(try *attempt) error {
	request := v.remainder()
	kept := len(v.result.Embeddings)
	stream, err := send(try, inference.Embed, request)
	if err != nil {
		return err
	}
	for {
		response, err := stream.Recv()
		if err != nil {
			return broken(err)
		}
		try.hasResponse = true
		if done := response.GetDone(); done != nil {
			stream.Recv() // Reading the status keeps proxies from counting a cancelled call.
			return v.finish(done, kept)
		}
		v.note(response.GetBatch())
		for _, embedding := range response.GetBatch().GetEmbeddings() {
			embedding.Index += int32(kept)
			v.result.Embeddings = append(v.result.Embeddings, embedding)
		}
	}
}

// startOver can, because the caller has seen no vector yet.
func (v *vectors) startOver() bool {
	wasTied := v.origin != nil
	v.origin = nil
	return wasTied
}

func (v *vectors) note(event origin) {
	if event.GetFingerprint() != "" { // An older server's batches have none.
		v.origin = event
	}
}

// finish counts in the vectors that were kept from earlier streams.
func (v *vectors) finish(done *lastwordv1.EmbedDone, kept int) error {
	v.note(done)
	if done.GetStopReason() != lastwordv1.StopReason_STOP_REASON_COMPLETE {
		return cutShort(done)
	}
	if done.Usage == nil {
		done.Usage = &lastwordv1.Usage{}
	}
	for _, embedding := range v.result.Embeddings[:kept] {
		done.Usage.PromptTokenCount += embedding.GetTokenCount()
		done.Usage.TruncatedTokenCount += embedding.GetTruncatedTokenCount()
	}
	v.result.Done = done
	return nil
}

// remainder drops the vectors that cannot be kept, and gives the request for the rest.
func (v *vectors) remainder() *lastwordv1.EmbedRequest {
	// If only Done is missing, one text is needed to get it.
	kept := min(len(v.result.Embeddings), len(v.request.GetTexts())-1)
	if v.origin == nil || kept <= 0 {
		v.origin, v.result.Embeddings = nil, nil
		return v.request
	}
	v.result.Embeddings = v.result.Embeddings[:kept]
	request := proto.CloneOf(v.request)
	request.Texts = request.Texts[kept:]
	request.Model, request.ModelVersion = v.origin.GetModel(), new(v.origin.GetModelVersion())
	request.Fingerprint = v.origin.GetFingerprint()
	return request
}
