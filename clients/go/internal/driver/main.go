// Driver runs the scenarios of tests/interop/test_clients.py through the client. It reads each as a
// line of JSON, and prints what came of it as lines of JSON.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log"
	"os"
	"sync"
	"time"

	"google.golang.org/genproto/googleapis/rpc/code"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"lastword.invalid/lastword"
	"lastword.invalid/lastword/lastwordv1"
)

type scenario struct {
	Addresses       []string
	APIKey          string `json:"api_key"`
	TLS             *struct{ CA, Cert, Key string }
	MaxResumes      *int    `json:"max_resumes"`
	TimeoutSeconds  float64 `json:"timeout_seconds"`
	Metadata        map[string]string
	Intercept       bool
	Repeat, Callers int
	KeepClient      bool `json:"keep_client"`
	LeaveAfter      int  `json:"leave_after"`

	Generate, Collect, Embed, Classify, Rerank json.RawMessage
}

type object = map[string]any

func main() {
	input := json.NewDecoder(os.Stdin)
	input.DisallowUnknownFields()
	var client *lastword.Client
	for {
		next := scenario{Repeat: 1, Callers: 1}
		err := input.Decode(&next)
		if errors.Is(err, io.EOF) {
			return
		}
		check(err)
		if client == nil {
			client, err = lastword.NewClient(next.Addresses, next.options()...)
			check(err)
		}
		var callers sync.WaitGroup
		for range next.Callers {
			callers.Go(func() { next.run(client) })
		}
		callers.Wait()
		if !next.KeepClient {
			check(client.Close())
			client = nil
		}
		emit(object{"end": true})
	}
}

func (s scenario) run(client *lastword.Client) {
	for range s.Repeat {
		err := s.call(client)
		if failure, ok := errors.AsType[*lastword.Error](err); ok {
			emit(object{"error": object{
				"code":      code.Code(failure.Code).String(),
				"message":   failure.Message,
				"reason":    failure.Reason,
				"text":      failure.Text,
				"token_ids": append([]int32{}, failure.TokenIDs...),
			}})
		} else if err != nil {
			emit(object{"misuse": err.Error()})
		}
	}
}

func (s scenario) options() []lastword.Option {
	options := []lastword.Option{lastword.WithAPIKey(s.APIKey)}
	if s.TLS != nil {
		config, err := lastword.LoadTLS(s.TLS.CA, s.TLS.Cert, s.TLS.Key)
		check(err)
		options = append(options, lastword.WithTLS(config))
	}
	if s.MaxResumes != nil {
		options = append(options, lastword.WithMaxResumes(*s.MaxResumes))
	}
	if s.Intercept {
		options = append(options, lastword.WithDialOptions(grpc.WithStreamInterceptor(mark)))
	}
	return options
}

func mark(
	ctx context.Context, stream *grpc.StreamDesc, conn *grpc.ClientConn, method string,
	next grpc.Streamer, options ...grpc.CallOption,
) (grpc.ClientStream, error) {
	return next(metadata.AppendToOutgoingContext(ctx, "x-intercepted", "yes"), stream, conn, method, options...)
}

func (s scenario) call(client *lastword.Client) error {
	ctx := metadata.NewOutgoingContext(context.Background(), metadata.New(s.Metadata))
	if s.TimeoutSeconds > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Duration(s.TimeoutSeconds*float64(time.Second)))
		defer cancel()
	}
	switch {
	case s.Generate != nil:
		return s.generate(ctx, client)
	case s.Collect != nil:
		return s.collect(ctx, client)
	case s.Embed != nil:
		return s.embed(ctx, client)
	case s.Classify != nil:
		return emitReply(client.Classify(ctx, parse(s.Classify, &lastwordv1.ClassifyRequest{})))
	default:
		return emitReply(client.Rerank(ctx, parse(s.Rerank, &lastwordv1.RerankRequest{})))
	}
}

func (s scenario) generate(ctx context.Context, client *lastword.Client) error {
	seen := 0
	for response, err := range client.Generate(ctx, parse(s.Generate, &lastwordv1.GenerateRequest{})) {
		if err != nil {
			return err
		}
		emit(toJSON(response))
		if seen++; seen == s.LeaveAfter {
			break
		}
	}
	return nil
}

func (s scenario) collect(ctx context.Context, client *lastword.Client) error {
	reply, err := lastword.Collect(client.Generate(ctx, parse(s.Collect, &lastwordv1.GenerateRequest{})))
	if err != nil {
		return err
	}
	calls := []json.RawMessage{}
	for _, call := range reply.ToolCalls() {
		calls = append(calls, toJSON(call))
	}
	scores := []json.RawMessage{}
	for _, score := range reply.PromptLogprobs {
		scores = append(scores, toJSON(score))
	}
	emit(object{
		"done":            toJSON(reply.Done),
		"prose":           reply.Prose,
		"reasoning":       reply.Reasoning,
		"prompt_logprobs": scores,
		"tool_calls":      calls,
		"message":         toJSON(reply.Message()),
	})
	return nil
}

func (s scenario) embed(ctx context.Context, client *lastword.Client) error {
	result, err := client.Embed(ctx, parse(s.Embed, &lastwordv1.EmbedRequest{}))
	if err != nil {
		return err
	}
	var embeddings []json.RawMessage
	for _, embedding := range result.Embeddings {
		embeddings = append(embeddings, toJSON(embedding))
	}
	emit(object{"embeddings": embeddings, "done": toJSON(result.Done)})
	return nil
}

func emitReply(response proto.Message, err error) error {
	if err != nil {
		return err
	}
	emit(toJSON(response))
	return nil
}

func parse[Message proto.Message](text json.RawMessage, message Message) Message {
	check(protojson.Unmarshal(text, message))
	return message
}

func toJSON(message proto.Message) json.RawMessage {
	text, err := protojson.Marshal(message)
	check(err)
	return text
}

func emit(line any) {
	check(json.NewEncoder(os.Stdout).Encode(line))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
