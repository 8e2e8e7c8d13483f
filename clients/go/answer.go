package lastword

import (
	"context"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"lastword.invalid/lastword/lastwordv1"
)

const (
	firstBackoff = 100 * time.Millisecond
	maxDoublings = 4
	minTimeLimit = time.Millisecond // The server refuses a limit of zero.
)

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

// complete shows the answer until it is whole or the caller leaves, or else gives an *Error.
func (a *answer) complete(ctx context.Context, server lastwordv1.InferenceServiceClient, maxResumes int) error {
	resumable, err := a.attempt(ctx, server, a.request)
	for resumes := 0; resumable && resumes < maxResumes; resumes++ {
		if err = backOff(ctx, resumes); err != nil {
			break
		}
		resumable, err = a.attempt(ctx, server, a.remainder())
	}
	if err == nil {
		return nil
	}
	failure := newError(err)
	failure.Text, failure.TokenIDs = a.text.String(), a.tokenIDs
	return failure
}

// attempt runs one stream. Its error is nil if the answer is whole or the caller has left.
func (a *answer) attempt(
	ctx context.Context, server lastwordv1.InferenceServiceClient, request *lastwordv1.GenerateRequest,
) (resumable bool, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := server.Generate(ctx, request)
	if err != nil {
		return a.started != nil && isPassing(err), err
	}
	for streaming := false; ; streaming = true {
		response, err := stream.Recv()
		if err != nil {
			err = broken(err)
			return a.started != nil && (streaming || isPassing(err)), err
		}
		if response.GetDone() != nil {
			return a.finish(stream, response)
		}
		if isNew := a.record(response); isNew && !a.show(response) {
			return false, nil
		}
	}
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
func (a *answer) finish(
	stream grpc.ServerStreamingClient[lastwordv1.GenerateResponse], last *lastwordv1.GenerateResponse,
) (resumable bool, err error) {
	// Done says all that the status could. Reading it keeps proxies from counting a cancelled call.
	defer stream.Recv()
	switch done := last.GetDone(); done.GetStopReason() {
	case lastwordv1.StopReason_STOP_REASON_SHUTDOWN:
		return a.started != nil, cutShort(done)
	case lastwordv1.StopReason_STOP_REASON_ERROR:
		return false, cutShort(done)
	default:
		a.show(last)
		return false, nil
	}
}

// remainder is the request for what the caller still lacks.
func (a *answer) remainder() *lastwordv1.GenerateRequest {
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

// isPassing tells whether a resume that failed before it started is worth another try.
// Internal is how Envoy reports a replica that died.
func isPassing(err error) bool {
	code := status.Code(err)
	return code == codes.Unavailable || code == codes.ResourceExhausted || code == codes.Internal
}

// backOff waits before a resume, and fails if the caller has cancelled or its deadline has passed.
// The jitter spreads out the callers of a dead replica, who all come back at once.
func backOff(ctx context.Context, resumes int) error {
	longest := firstBackoff << min(resumes, maxDoublings)
	select {
	case <-time.After(longest/2 + rand.N(longest/2)):
		return nil
	case <-ctx.Done():
		return status.FromContextError(ctx.Err()).Err()
	}
}
