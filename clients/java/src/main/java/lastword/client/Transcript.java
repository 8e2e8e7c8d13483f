package lastword.client;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.grpc.StatusRuntimeException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import lastword.v1.Delta;
import lastword.v1.GenerateRequest;
import lastword.v1.GenerateResponse;
import lastword.v1.InferenceServiceGrpc;
import lastword.v1.Started;

/** What has arrived of one answer, and the request that asks for the rest. */
final class Transcript extends Job<GenerateRequest, GenerateResponse> {
  private static final Duration LEAST_TIME_LIMIT = Duration.ofMillis(1);

  private final GenerateRequest request;
  private final StringBuilder text = new StringBuilder();
  private final List<Integer> tokenIds = new ArrayList<>();
  private int scoreCount;
  private Started started;
  private long firstSentNanos;

  Transcript(GenerateRequest request) {
    super(InferenceServiceGrpc.getGenerateMethod());
    this.request = request;
  }

  @Override
  boolean receive(GenerateResponse response) {
    if (response.hasStarted()) {
      if (started != null) {
        return false;
      }
      started = response.getStarted();
    } else if (response.hasDelta()) {
      Delta delta = response.getDelta();
      text.append(delta.getText());
      tokenIds.addAll(delta.getTokenIdsList());
      scoreCount += delta.getPromptLogprobsCount();
    } else if (response.hasDone()) {
      end(response.getDone().getStopReason(), response.getDone().getError());
      return isWhole;
    }
    return true;
  }

  @Override
  GenerateRequest nextRequest() {
    if (started == null) {
      firstSentNanos = System.nanoTime();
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
      Duration left = timeLeft(Duration.ofNanos(System.nanoTime() - firstSentNanos));
      rest.getTimeLimitBuilder().setSeconds(left.getSeconds()).setNanos(left.getNano());
    }
    return rest.build();
  }

  @Override
  LastwordException failedWith(StatusRuntimeException failure) {
    return new LastwordException(failure, text.toString(), tokenIds);
  }

  private Duration timeLeft(Duration spent) {
    var limit = request.getTimeLimit();
    Duration left = Duration.ofSeconds(limit.getSeconds(), limit.getNanos()).minus(spent);
    return left.compareTo(LEAST_TIME_LIMIT) > 0 ? left : LEAST_TIME_LIMIT;
  }
}
