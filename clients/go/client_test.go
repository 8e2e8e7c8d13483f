package lastword_test

// What is particular to Go is tested here. The scenarios that every client must pass, against real
// servers, are in tests/interop/test_clients.py.

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"lastword.invalid/lastword"
	pb "lastword.invalid/lastword/lastwordv1"
)

type stream = grpc.ServerStreamingServer[pb.GenerateResponse]

// fake answers Generate with a function, which is told the number of the call, from 1.
type fake struct {
	pb.UnimplementedInferenceServiceServer
	generate func(call int32, request *pb.GenerateRequest, out stream) error
	calls    atomic.Int32
}

func (f *fake) Generate(request *pb.GenerateRequest, out stream) error {
	return f.generate(f.calls.Add(1), request, out)
}

func (*fake) Tokenize(_ context.Context, request *pb.TokenizeRequest) (*pb.TokenizeResponse, error) {
	return &pb.TokenizeResponse{TokenIds: []rune(request.GetText())}, nil
}

func (*fake) Detokenize(_ context.Context, request *pb.DetokenizeRequest) (*pb.DetokenizeResponse, error) {
	return &pb.DetokenizeResponse{Text: string(request.GetTokenIds())}, nil
}

func serve(t *testing.T, service *fake, options ...grpc.ServerOption) (address string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	server := grpc.NewServer(options...)
	pb.RegisterInferenceServiceServer(server, service)
	go server.Serve(listener)
	t.Cleanup(server.Stop)
	return listener.Addr().String()
}

func clientOf(t *testing.T, service *fake) *lastword.Client {
	client, err := lastword.NewClient([]string{serve(t, service)})
	must(t, err)
	t.Cleanup(func() { client.Close() })
	return client
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// begin sends Started and one delta, whose ids are its characters.
func begin(out stream, text string) {
	out.Send(&pb.GenerateResponse{Event: &pb.GenerateResponse_Started{Started: &pb.Started{Model: "m", Seed: 7}}})
	out.Send(&pb.GenerateResponse{Event: &pb.GenerateResponse_Delta{Delta: &pb.Delta{Text: text, TokenIds: []rune(text)}}})
}

func end(out stream, text string) error {
	done := &pb.Done{StopReason: pb.StopReason_STOP_REASON_EOS, Text: text}
	return out.Send(&pb.GenerateResponse{Event: &pb.GenerateResponse_Done{Done: done}})
}

// last runs a call to its end.
func last(ctx context.Context, client *lastword.Client, request *pb.GenerateRequest) (done *pb.Done, err error) {
	for response, failure := range client.Generate(ctx, request) {
		done, err = response.GetDone(), failure
	}
	return done, err
}

func TestARefusalWorksWithErrorsAsAndStatus(t *testing.T) {
	refusal, err := status.New(codes.NotFound, "no such model").WithDetails(&errdetails.ErrorInfo{Reason: "MODEL_NOT_FOUND"})
	must(t, err)
	client := clientOf(t, &fake{generate: func(int32, *pb.GenerateRequest, stream) error { return refusal.Err() }})

	_, err = last(t.Context(), client, &pb.GenerateRequest{})
	err = fmt.Errorf("wrapped: %w", err)

	var failure *lastword.Error
	if !errors.As(err, &failure) || failure.Reason != "MODEL_NOT_FOUND" || failure.Message != "no such model" {
		t.Errorf("errors.As gives %#v", failure)
	}
	if got := status.Convert(err); got.Code() != codes.NotFound || len(got.Details()) != 1 {
		t.Errorf("status.Convert gives %v with details %v", got, got.Details())
	}
	if errors.Is(err, context.Canceled) {
		t.Error("a refusal matches context.Canceled")
	}
}

func TestALargeRequestIsTriedFiveTimesAndKeepsItsReason(t *testing.T) {
	full, err := status.New(codes.ResourceExhausted, "full").WithDetails(&errdetails.ErrorInfo{Reason: "QUEUE_FULL"})
	must(t, err)
	service := &fake{generate: func(_ int32, _ *pb.GenerateRequest, out stream) error {
		out.SetTrailer(map[string][]string{"grpc-retry-pushback-ms": {"1"}})
		return full.Err()
	}}

	_, err = last(t.Context(), clientOf(t, service), &pb.GenerateRequest{Prompt: strings.Repeat("a", 1<<20)})

	failure, _ := errors.AsType[*lastword.Error](err)
	if failure == nil || failure.Reason != "QUEUE_FULL" || failure.Message != "full" || service.calls.Load() != 5 {
		t.Errorf("got %#v after %d calls", failure, service.calls.Load())
	}
}

func TestACancelledAnswerIsNotResumedAndKeepsItsText(t *testing.T) {
	service := &fake{generate: func(_ int32, _ *pb.GenerateRequest, out stream) error {
		begin(out, "Hi")
		<-out.Context().Done()
		return nil
	}}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()

	var failure *lastword.Error
	for response, err := range clientOf(t, service).Generate(ctx, &pb.GenerateRequest{}) {
		if response.GetDelta() != nil {
			cancel()
		}
		errors.As(err, &failure)
	}

	if failure == nil || !errors.Is(failure, context.Canceled) || failure.Text != "Hi" || service.calls.Load() != 1 {
		t.Errorf("got %#v after %d calls", failure, service.calls.Load())
	}
}

func TestAResumeSharesNoMessageWithTheCaller(t *testing.T) {
	resumes := make(chan *pb.GenerateRequest, 1)
	client := clientOf(t, &fake{generate: func(call int32, request *pb.GenerateRequest, out stream) error {
		begin(out, "é")
		if call == 1 {
			return status.Error(codes.Unavailable, "cut")
		}
		resumes <- request
		return end(out, "éé")
	}})
	request := &pb.GenerateRequest{Prompt: "p", Sampling: &pb.Sampling{}}
	before := proto.CloneOf(request)

	for response, err := range client.Generate(t.Context(), request) {
		must(t, err)
		if started := response.GetStarted(); started != nil {
			started.Reset()
		}
		clear(response.GetDelta().GetTokenIds())
	}

	want := &pb.GenerateRequest{
		Prompt:       "p",
		Model:        "m",
		ModelVersion: new(int64(0)),
		Sampling:     &pb.Sampling{Seed: new(uint64(7))},
		Resume:       &pb.Resume{TokenIds: []rune("é"), TextByteCount: 2},
	}
	if got := <-resumes; !proto.Equal(got, want) {
		t.Errorf("resumed with %v, want %v", got, want)
	}
	if !proto.Equal(request, before) {
		t.Errorf("the caller's request became %v", request)
	}
}

func TestADoneMayExceedGRPCsDefaultLimit(t *testing.T) {
	text := strings.Repeat("a", 5<<20)
	client := clientOf(t, &fake{generate: func(_ int32, _ *pb.GenerateRequest, out stream) error {
		begin(out, "a")
		return end(out, text)
	}})

	done, err := last(t.Context(), client, &pb.GenerateRequest{})

	if err != nil || done.GetText() != text {
		t.Errorf("got %d bytes and %v", len(done.GetText()), err)
	}
}

func TestTextIsTokenizedAndBack(t *testing.T) {
	client := clientOf(t, &fake{})

	tokens, err := client.Tokenize(t.Context(), &pb.TokenizeRequest{Text: "owl"})
	must(t, err)
	text, err := client.Detokenize(t.Context(), &pb.DetokenizeRequest{TokenIds: tokens.GetTokenIds()})
	must(t, err)

	if !slices.Equal(tokens.GetTokenIds(), []rune("owl")) || text.GetText() != "owl" {
		t.Errorf("got %v and %v", tokens, text)
	}
}

// xds:/// is such a target, once its package is imported.
func TestATargetMayHaveAnyResolver(t *testing.T) {
	mesh := manual.NewBuilderWithScheme("mesh")
	mesh.InitialState(resolver.State{Addresses: []resolver.Address{{Addr: serve(t, &fake{})}}})
	client, err := lastword.NewClient([]string{"mesh:///lastword"}, lastword.WithDialOptions(grpc.WithResolvers(mesh)))
	must(t, err)
	defer client.Close()

	_, err = client.Tokenize(t.Context(), &pb.TokenizeRequest{})

	must(t, err)
}

func TestTheKeyGoesWithCallsButNotWithHealthWatches(t *testing.T) {
	callKeys, watchKeys := make(chan []string, 1), make(chan []string, 2)
	service := &fake{generate: func(_ int32, _ *pb.GenerateRequest, out stream) error {
		callKeys <- metadata.ValueFromIncomingContext(out.Context(), "authorization")
		return end(out, "")
	}}
	health := grpc.UnknownServiceHandler(func(_ any, watch grpc.ServerStream) error {
		watchKeys <- metadata.ValueFromIncomingContext(watch.Context(), "authorization")
		return status.Error(codes.Unimplemented, "there is no health service")
	})
	addresses := []string{serve(t, service, health), serve(t, service, health)}
	client, err := lastword.NewClient(addresses, lastword.WithAPIKey("k"))
	must(t, err)
	defer client.Close()

	_, err = last(t.Context(), client, &pb.GenerateRequest{})

	must(t, err)
	if call, watch := <-callKeys, <-watchKeys; !slices.Equal(call, []string{"Bearer k"}) || len(watch) > 0 {
		t.Errorf("the call had %q, and the watch %q", call, watch)
	}
}

func TestBadSettingsAreNamed(t *testing.T) {
	newClient := func(addresses []string, options ...lastword.Option) error {
		_, err := lastword.NewClient(addresses, options...)
		return err
	}
	loadTLS := func(caFile, certFile, keyFile string) error {
		_, err := lastword.LoadTLS(caFile, certFile, keyFile)
		return err
	}
	for want, err := range map[string]error{
		"at least one address":          newClient(nil),
		`"localhost" must be host:port`: newClient([]string{"127.0.0.1:8001", "localhost"}),
		`"http://localhost" must be`:    newClient([]string{"http://localhost"}),
		"0 or more, not -1":             newClient([]string{"127.0.0.1:8001"}, lastword.WithMaxResumes(-1)),
		"printable ASCII":               newClient([]string{"127.0.0.1:8001"}, lastword.WithAPIKey("key\n")),
		"missing.pem":                   loadTLS("missing.pem", "", ""),
		"go.mod holds no PEM":           loadTLS("go.mod", "", ""),
		"certificate and key":           loadTLS("", "go.mod", ""),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
