// Package lastword is a client for lastword, a gRPC server for language models.
//
// It balances calls over replicas, retries refusals, and resumes a call whose stream breaks.
// Requests and replies are the messages of package [lastwordv1]. A call that fails gives an [*Error].
// Every attempt of a call has the outgoing metadata of its context.
package lastword

import (
	"context"
	"fmt"
	"iter"

	"google.golang.org/protobuf/proto"

	"lastword.invalid/lastword/lastwordv1"
)

// Client calls one server, or several replicas of it. It is safe for concurrent use.
type Client struct {
	balancer *balancer
}

// NewClient makes a client for one or more addresses, each "host:port" or a gRPC target.
// It connects at the first call.
func NewClient(addresses []string, options ...Option) (*Client, error) {
	chosen := settings{maxResumes: defaultMaxResumes}
	for _, apply := range options {
		apply(&chosen)
	}
	if err := chosen.check(); err != nil {
		return nil, fmt.Errorf("lastword: %w", err)
	}
	replicas, err := newBalancer(addresses, chosen)
	if err != nil {
		return nil, fmt.Errorf("lastword: %w", err)
	}
	return &Client{replicas}, nil
}

// Close ends the client's connections, and any calls on them.
func (c *Client) Close() error {
	return c.balancer.close()
}

// Generate yields one Started, any number of Delta and one Done, however often the answer is resumed.
// If the answer cannot be completed, an error that holds what came of it takes the place of Done.
//
// Each loop over the result makes a call, and leaving the loop cancels it. The context covers all
// attempts. The request is never changed.
func (c *Client) Generate(
	ctx context.Context, request *lastwordv1.GenerateRequest,
) iter.Seq2[*lastwordv1.GenerateResponse, error] {
	return func(yield func(*lastwordv1.GenerateResponse, error) bool) {
		answer := newAnswer(request, func(response *lastwordv1.GenerateResponse) bool {
			return yield(response, nil)
		})
		if failure := c.run(ctx, answer); failure != nil {
			failure.Text, failure.TokenIDs = answer.text.String(), answer.tokenIDs
			yield(nil, failure)
		}
	}
}

// Embed gives the vectors of all the request's texts, resuming if a stream breaks, or else an error.
func (c *Client) Embed(ctx context.Context, request *lastwordv1.EmbedRequest) (*EmbedResult, error) {
	job := &vectors{request: request}
	if failure := c.run(ctx, job); failure != nil {
		return nil, failure
	}
	return &job.result, nil
}

// Rerank scores documents against a query.
func (c *Client) Rerank(
	ctx context.Context, request *lastwordv1.RerankRequest,
) (*lastwordv1.RerankResponse, error) {
	return unary(ctx, c, inference.Rerank, request)
}

// Classify gives each text's labels, or the spans in it that have one.
func (c *Client) Classify(
	ctx context.Context, request *lastwordv1.ClassifyRequest,
) (*lastwordv1.ClassifyResponse, error) {
	return unary(ctx, c, inference.Classify, request)
}

// Tokenize gives the ids that Generate would run for a text or for messages.
func (c *Client) Tokenize(
	ctx context.Context, request *lastwordv1.TokenizeRequest,
) (*lastwordv1.TokenizeResponse, error) {
	return unary(ctx, c, inference.Tokenize, request)
}

// Detokenize gives the text of token ids.
func (c *Client) Detokenize(
	ctx context.Context, request *lastwordv1.DetokenizeRequest,
) (*lastwordv1.DetokenizeResponse, error) {
	return unary(ctx, c, inference.Detokenize, request)
}

func (c *Client) run(ctx context.Context, work job) *Error {
	return (&call{ctx: ctx, balancer: c.balancer, job: work}).run()
}

func unary[Request proto.Message, Reply any](
	ctx context.Context, c *Client, rpc method[Request, *Reply], request Request,
) (reply *Reply, _ error) {
	failure := c.run(ctx, plainJob(func(try *attempt) (err error) {
		reply, err = send(try, rpc, request)
		return err
	}))
	if failure != nil {
		return nil, failure
	}
	return reply, nil
}

// plainJob keeps nothing from one attempt to the next.
type plainJob func(*attempt) error

func (j plainJob) attempt(try *attempt) error { return j(try) }
func (plainJob) startOver() bool              { return false }
