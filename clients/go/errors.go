package lastword

import (
	"context"
	"errors"
	"fmt"
	"io"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"lastword.invalid/lastword/lastwordv1"
)

// Error is a call that was refused or cut short. Get at it with [errors.As].
// [status.Code] and [status.FromError] work on it too.
type Error struct {
	// Code is the status that ended the call. It is never OK.
	Code codes.Code
	// Message says what went wrong, for people.
	Message string
	// Reason says why the server refused, for programs: "MODEL_NOT_FOUND", say. It is empty
	// for any other failure.
	Reason string
	// Text joins the texts of the deltas that Generate yielded before it failed.
	Text string
	// TokenIDs joins their ids.
	TokenIDs []int32

	received *status.Status // Kept for its details.
}

func (e *Error) Error() string {
	return fmt.Sprintf("lastword: %s: %s", e.Code, e.Message)
}

// GRPCStatus gives the status with its details.
func (e *Error) GRPCStatus() *status.Status {
	if e.received == nil { // A caller made this Error, for a fake.
		return status.New(e.Code, e.Message)
	}
	return e.received
}

// Is matches [context.Canceled] and [context.DeadlineExceeded] by their status codes.
func (e *Error) Is(target error) bool {
	return target == context.Canceled && e.Code == codes.Canceled ||
		target == context.DeadlineExceeded && e.Code == codes.DeadlineExceeded
}

func newError(err error) *Error {
	received := status.Convert(err)
	failure := &Error{Code: received.Code(), Message: received.Message(), received: received}
	for _, detail := range received.Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok {
			failure.Reason = info.GetReason()
		}
	}
	return failure
}

// broken gives the status of a stream that ended without its Done. That is never a success, though
// a proxy may report one.
func broken(err error) error {
	if errors.Is(err, io.EOF) {
		return status.Error(codes.Unavailable, "the stream ended before its last message")
	}
	return err
}

// ending is a Done or an EmbedDone.
type ending interface {
	GetStopReason() lastwordv1.StopReason
	GetError() string
}

// cutShort gives the status that the server sends after SHUTDOWN or ERROR, which a proxy may lose.
func cutShort(done ending) error {
	if done.GetStopReason() == lastwordv1.StopReason_STOP_REASON_SHUTDOWN {
		return status.Error(codes.Unavailable, "the server shut down before it had finished")
	}
	return status.Errorf(codes.Internal, "the server failed: %s", done.GetError())
}
