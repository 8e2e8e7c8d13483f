package lastword.client;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.grpc.StatusRuntimeException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import lastword.v1.Delta;
import lastword.v1.GenerateRequest;
import lastword.v1.Started;

/** What has arrived of one answer, and the request that asks for the rest. It does no I/O. */
final class Transcript {
  private static final Duration LEAST_TIME_LIMIT = Duration.ofMillis(1);

  private final GenerateRequest request;
  private final StringBuilder text = new StringBuilder();
  private final List<Integer> tokenIds = new ArrayList<>();
  private int scoreCount;
  private Started started;

  Transcript(GenerateRequest request) {
    this.request = request;
  }

  boolean hasStarted() {
    return started != null;
  }

  void start(Started started) {
    this.started = started;
  }

  void append(Delta delta) {
    text.append(delta.getText());
    tokenIds.addAll(delta.getTokenIdsList());
    scoreCount += delta.getPromptLogprobsCount();
  }

  /** The request for the next attempt, {@code spent} after the first. */
  GenerateRequest nextRequest(Duration spent) {
    if (!hasStarted()) {
      return request;
    }
    var rest =
        request.toBuilder().setModel(started.getModel()).setModelVersion(started.getModelVersion());
    rest.getSamplingBuilder().setSeed(started.getSeed());
    // These add to the caller's own `resume`, if there is one.
    rest.getResumeBuilder()
        .addAllTokenIds(tokenIds)
        .setTextByteCount(
            request.getResume().getTextByteCount() + text.toString().getBytes(UTF_8).length)
        .setPromptLogprobCount(request.getResume().getPromptLogprobCount() + scoreCount)
        .setFingerprint(started.getFingerprint());
    if (request.hasTimeLimit()) {
      Duration left = timeLeft(spent);
      rest.getTimeLimitBuilder().setSeconds(left.getSeconds()).setNanos(left.getNano());
    }
    return rest.build();
  }

  LastwordException failedWith(StatusRuntimeException failure) {
    return new LastwordException(failure, text.toString(), tokenIds);
  }

  private Duration timeLeft(Duration spent) {
    var limit = request.getTimeLimit();
    Duration left = Duration.ofSeconds(limit.getSeconds(), limit.getNanos()).minus(spent);
    return left.compareTo(LEAST_TIME_LIMIT) > 0 ? left : LEAST_TIME_LIMIT;
  }
}
