package lastword

import (
	"errors"
	"iter"
	"strings"

	"lastword.invalid/lastword/lastwordv1"
)

// Reply is a whole answer, sorted by what its text is for.
type Reply struct {
	// Done says why the answer ended, and has all of its text.
	Done *lastwordv1.Done
	// Prose is the words for the user, or the text that a constraint asked for.
	Prose string
	// Reasoning is the model's thoughts before it answered.
	Reasoning string
	// PromptLogprobs is the scores of the prompt's tokens after the first, if the request asked for them.
	PromptLogprobs []*lastwordv1.TokenLogprob
}

// ToolCalls gives the calls that the model made, in order.
func (r *Reply) ToolCalls() []*lastwordv1.ToolCall {
	return r.Done.GetToolCalls()
}

// Message gives the assistant's turn, to append to the conversation. It has the prose, reasoning and calls.
func (r *Reply) Message() *lastwordv1.Message {
	return &lastwordv1.Message{Role: "assistant", Content: r.Prose, Reasoning: r.Reasoning, ToolCalls: r.ToolCalls()}
}

// Collect reads what [Client.Generate] yields, to its end. It fails with the sequence's own error,
// or if the sequence is only part of an answer.
func Collect(responses iter.Seq2[*lastwordv1.GenerateResponse, error]) (*Reply, error) {
	var text, prose, reasoning strings.Builder
	var scores []*lastwordv1.TokenLogprob
	var done *lastwordv1.Done
	for response, err := range responses {
		if err != nil {
			return nil, err
		}
		delta := response.GetDelta()
		text.WriteString(delta.GetText())
		scores = append(scores, delta.GetPromptLogprobs()...)
		switch delta.GetKind() {
		// An older server sends no kinds.
		case lastwordv1.TextKind_TEXT_KIND_PROSE, lastwordv1.TextKind_TEXT_KIND_UNSPECIFIED:
			prose.WriteString(delta.GetText())
		case lastwordv1.TextKind_TEXT_KIND_REASONING:
			reasoning.WriteString(delta.GetText())
		}
		done = response.GetDone()
	}
	if done == nil || text.String() != done.GetText() {
		return nil, errors.New("lastword: these responses are not a whole answer: collect every Delta, and Done")
	}
	return &Reply{Done: done, Prose: prose.String(), Reasoning: reasoning.String(), PromptLogprobs: scores}, nil
}
