package lastword.client;

import java.util.ArrayList;
import java.util.List;
import lastword.v1.Delta;
import lastword.v1.Done;
import lastword.v1.GenerateResponse;
import lastword.v1.Message;
import lastword.v1.TokenLogprob;
import lastword.v1.ToolCall;

/**
 * A whole answer, sorted by what its text is for.
 *
 * @param done why the answer ended, and all of its text
 * @param prose words for the user, or the text that a constraint asked for
 * @param reasoning the model's thoughts before it answered
 * @param promptLogprobs the scores of the prompt's tokens after the first, if they were asked for
 */
public record Reply(Done done, String prose, String reasoning, List<TokenLogprob> promptLogprobs) {
  /**
   * Reads what {@code generate} yields, to its end. That also closes a {@link GenerateStream}.
   *
   * @throws IllegalArgumentException if the responses are only part of an answer
   */
  public static Reply collect(Iterable<GenerateResponse> responses) {
    var text = new StringBuilder();
    var prose = new StringBuilder();
    var reasoning = new StringBuilder();
    var scores = new ArrayList<TokenLogprob>();
    Done done = null;
    for (GenerateResponse response : responses) {
      Delta delta = response.getDelta();
      text.append(delta.getText());
      scores.addAll(delta.getPromptLogprobsList());
      switch (delta.getKind()) {
        // An older server sends no kinds.
        case TEXT_KIND_PROSE, TEXT_KIND_UNSPECIFIED -> prose.append(delta.getText());
        case TEXT_KIND_REASONING -> reasoning.append(delta.getText());
        default -> {}
      }
      if (response.hasDone()) {
        done = response.getDone();
      }
    }
    if (done == null || !done.getText().contentEquals(text)) {
      throw new IllegalArgumentException(
          "these responses are not a whole answer: collect every delta, and done");
    }
    return new Reply(done, prose.toString(), reasoning.toString(), List.copyOf(scores));
  }

  /** The calls that the model made, in order. */
  public List<ToolCall> toolCalls() {
    return done.getToolCallsList();
  }

  /** The assistant's turn, to append to the conversation. It has the prose, reasoning and calls. */
  public Message message() {
    return Message.newBuilder()
        .setRole("assistant")
        .setContent(prose)
        .setReasoning(reasoning)
        .addAllToolCalls(toolCalls())
        .build();
  }
}
