package lastword

import (
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"lastword.invalid/lastword/lastwordv1"
)

const minTimeLimit = time.Millisecond // The server refuses a limit of zero.

// answer joins the streams of one Generate call into one.
//
// The server stores nothing. What the caller has been shown is all that another replica needs to go
// on, so each delta is recorded before it is shown.
type answer struct {
	request *lastwordv1.GenerateRequest
	show    func(*lastwordv1.GenerateResponse) (wantsMore bool)
	began   time.Time

	started    *lastwordv1.Started
	text       strings.Builder
	tokenIDs   []int32
	scoreCount int
}

func newAnswer(request *lastwordv1.GenerateRequest, show func(*lastwordv1.GenerateResponse) bool) *answer {
	// The copy lets the caller reuse its request inside the loop.
	return &answer{request: proto.CloneOf(request), show: show, began: time.Now()}
}

// attempt shows the answer until it is whole, the stream breaks or the caller leaves.
func (a *answer) attempt(try *attempt) error {
	stream, err := send(try, inference.Generate, a.remainder())
	if err != nil {
		return err
	}
	for {
		response, err := stream.Recv()
		if err != nil {
			return broken(err)
		}
		try.hasResponse = true
		if response.GetDone() != nil {
			err := a.finish(response)
			stream.Recv() // Done says all that the status could, but proxies would count a cancelled call.
			return err
		}
		if isNew := a.record(response); isNew && !a.show(response) {
			return nil
		}
	}
}

func (*answer) startOver() bool {
	return false
}

// record reports false for the Started of a resumed stream, since the caller has seen one.
func (a *answer) record(response *lastwordv1.GenerateResponse) (isNew bool) {
	switch event := response.GetEvent().(type) {
	case *lastwordv1.GenerateResponse_Started:
		if a.started != nil {
			return false
		}
		a.started = proto.CloneOf(event.Started)
	case *lastwordv1.GenerateResponse_Delta:
		a.text.WriteString(event.Delta.GetText())
		a.tokenIDs = append(a.tokenIDs, event.Delta.GetTokenIds()...)
		a.scoreCount += len(event.Delta.GetPromptLogprobs())
	}
	return true
}

// finish shows a Done only if the answer is whole.
func (a *answer) finish(last *lastwordv1.GenerateResponse) error {
	switch done := last.GetDone(); done.GetStopReason() {
	case lastwordv1.StopReason_STOP_REASON_SHUTDOWN, lastwordv1.StopReason_STOP_REASON_ERROR:
		return cutShort(done)
	default:
		a.show(last)
		return nil
	}
}

// remainder is the request for what the caller still lacks.
func (a *answer) remainder() *lastwordv1.GenerateRequest {
	if a.started == nil {
		return a.request
	}
	request := proto.CloneOf(a.request)
	proto.Merge(request, &lastwordv1.GenerateRequest{
		Model:        a.started.GetModel(),
		ModelVersion: new(a.started.GetModelVersion()),
		Sampling:     &lastwordv1.Sampling{Seed: new(a.started.GetSeed())},
	})
	earlier := a.request.GetResume()
	request.Resume = &lastwordv1.Resume{
		TokenIds:           slices.Concat(earlier.GetTokenIds(), a.tokenIDs),
		TextByteCount:      earlier.GetTextByteCount() + int32(a.text.Len()),
		PromptLogprobCount: earlier.GetPromptLogprobCount() + int32(a.scoreCount),
		Fingerprint:        a.started.GetFingerprint(),
	}
	if limit := request.GetTimeLimit(); limit != nil {
		request.TimeLimit = durationpb.New(max(limit.AsDuration()-time.Since(a.began), minTimeLimit))
	}
	return request
}
