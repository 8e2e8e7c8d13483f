package lastword

import (
	"context"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"lastword.invalid/lastword/lastwordv1"
)

const (
	maxRequestBytes = 32 << 20
	maxRounds       = 5
	maxMisses       = 20 // An address may be a proxy, where only trying again can reach another replica.

	pollPause    = 2 * time.Millisecond
	missPause    = 10 * time.Millisecond
	firstPause   = 100 * time.Millisecond
	longestPause = 2 * time.Second
)

var (
	// A failed step, or a proxy's word for a dead replica.
	breakCodes     = []codes.Code{codes.Internal, codes.Unknown}
	passingCodes   = []codes.Code{codes.Unavailable, codes.ResourceExhausted, codes.Canceled}
	missingReasons = []string{
		"MODEL_NOT_FOUND", "MODEL_NOT_LOADED", "MODEL_FAILED", "UNSUPPORTED_BY_MODEL", "FINGERPRINT_MISMATCH",
	}
)

// A job is what a call is to get done, over however many attempts.
type job interface {
	// attempt asks for all that is still missing. Its error is nil if the job is over.
	attempt(*attempt) error
	// startOver forgets what ties the job to one version of the model, and tells whether it could.
	startOver() bool
}

// attempt is one try on one replica.
type attempt struct {
	ctx         context.Context
	server      inference
	trailers    metadata.MD
	hasResponse bool
}

type inference = lastwordv1.InferenceServiceClient

// method is one of the service's, such as inference.Embed.
type method[Request, Reply any] = func(inference, context.Context, Request, ...grpc.CallOption) (Reply, error)

func send[Request proto.Message, Reply any](
	try *attempt, rpc method[Request, Reply], request Request,
) (reply Reply, err error) {
	if size := proto.Size(request); size > maxRequestBytes {
		const format = "the request has %d bytes, and the limit is %d (32 MiB)"
		return reply, status.Errorf(codes.InvalidArgument, format, size, maxRequestBytes)
	}
	return rpc(try.server, try.ctx, request, grpc.Trailer(&try.trailers))
}

// call decides when a job is tried again, and where.
//
// An attempt either breaks, after work on it has begun, or is refused. A break uses up one resume. A
// refusal sends the call to the next replica at once. When all have refused, the round is over, and a
// pause comes before the next.
type call struct {
	ctx      context.Context
	balancer *balancer
	job      job

	resumes, rounds, misses int
	tried                   []*replica
	refusals                []refusal // Of this round.
}

type refusal struct {
	*Error
	pushback []string
}

func (c *call) run() *Error {
	for {
		chosen, err := c.balancer.pick(c.tried)
		if err != nil {
			return newError(err)
		}
		pause := pollPause
		if chosen != nil {
			try, err := c.attempt(chosen)
			if err == nil {
				return nil
			}
			var failure *Error
			if pause, failure = c.after(try, newError(err)); failure != nil {
				return failure
			}
		}
		if err := sleep(c.ctx, pause); err != nil {
			return newError(err)
		}
	}
}

func (c *call) attempt(on *replica) (*attempt, error) {
	defer on.callCount.Add(-1)
	ctx, cancel := context.WithCancel(c.ctx)
	defer cancel()
	c.tried = append(c.tried, on)
	try := &attempt{ctx: ctx, server: lastwordv1.NewInferenceServiceClient(on.conn)}
	return try, c.job.attempt(try)
}

// after gives the pause before the next attempt, or else the error that ends the call.
func (c *call) after(try *attempt, failure *Error) (time.Duration, *Error) {
	if try.hasResponse || slices.Contains(breakCodes, failure.Code) {
		return c.resume(failure)
	}
	if !isMiss(failure) && !slices.Contains(passingCodes, failure.Code) {
		return 0, failure
	}
	c.refusals = append(c.refusals, refusal{failure, try.trailers.Get("grpc-retry-pushback-ms")})
	if c.balancer.hasUntried(c.tried) {
		return 0, nil
	}
	return c.endRound()
}

func (c *call) endRound() (time.Duration, *Error) {
	telling := slices.MaxFunc(c.refusals, func(a, b refusal) int { return a.weight() - b.weight() })
	misses := 0
	for _, each := range c.refusals {
		if isMiss(each.Error) {
			misses++
		}
	}
	mayPass := misses < len(c.refusals)
	c.refusals, c.tried = nil, nil
	if misses > 0 {
		c.misses += misses
		c.ctx = withoutSession(c.ctx)
	}
	if isMiss(telling.Error) && c.misses < maxMisses {
		return rand.N(missPause), nil
	}
	if mayPass {
		pause := telling.pause(backOff(c.rounds))
		if c.rounds++; c.rounds < maxRounds && pause >= 0 {
			return pause, nil
		}
	}
	if misses > 0 && c.job.startOver() {
		c.rounds, c.misses = 0, 0
		return 0, nil
	}
	if mayPass && c.resumes > 0 { // Half an answer is worth a longer wait.
		return c.resume(telling.Error)
	}
	return 0, telling.Error
}

func (c *call) resume(failure *Error) (time.Duration, *Error) {
	if c.resumes == c.balancer.settings.maxResumes {
		return 0, failure
	}
	c.resumes++
	c.rounds, c.misses, c.refusals = 0, 0, nil
	if !c.balancer.hasUntried(c.tried) {
		c.tried = nil
	}
	return backOff(c.resumes - 1), nil
}

func isMiss(failure *Error) bool {
	return slices.Contains(missingReasons, failure.Reason)
}

// weight is highest for a busy replica that has the model, and lowest for one that could not be reached.
func (r refusal) weight() int {
	switch {
	case r.Reason == "":
		return 0
	case isMiss(r.Error):
		return 1
	default:
		return 2
	}
}

// pause is what the server asked for, if it did. A negative one means not to try again.
func (r refusal) pause(otherwise time.Duration) time.Duration {
	for _, text := range r.pushback {
		if milliseconds, err := strconv.Atoi(text); err == nil {
			return time.Duration(milliseconds) * time.Millisecond
		}
	}
	return otherwise
}

// withoutSession keeps a proxy that hashes on the session from choosing the same replica for ever.
func withoutSession(ctx context.Context) context.Context {
	headers, _ := metadata.FromOutgoingContext(ctx)
	headers.Delete("lastword-session")
	return metadata.NewOutgoingContext(ctx, headers)
}

// backOff has jitter, which keeps a dead replica's callers from returning together.
func backOff(earlierPauses int) time.Duration {
	pause := min(firstPause<<min(earlierPauses, 10), longestPause)
	return pause*4/5 + rand.N(pause*2/5)
}

// sleep fails if the caller has cancelled or its deadline has passed.
func sleep(ctx context.Context, pause time.Duration) error {
	select {
	case <-time.After(pause):
	case <-ctx.Done():
	}
	return status.FromContextError(ctx.Err()).Err()
}
