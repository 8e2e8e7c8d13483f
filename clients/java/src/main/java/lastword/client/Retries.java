package lastword.client;

import static io.grpc.Status.Code.CANCELLED;
import static io.grpc.Status.Code.INTERNAL;
import static io.grpc.Status.Code.RESOURCE_EXHAUSTED;
import static io.grpc.Status.Code.UNAVAILABLE;
import static io.grpc.Status.Code.UNKNOWN;

import io.grpc.Metadata;
import io.grpc.Status;
import io.grpc.StatusRuntimeException;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Comparator;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ThreadLocalRandom;

/**
 * Decides when one call is tried again, and where.
 *
 * <p>An attempt either breaks, after work on it has begun, or is refused. A break uses up one
 * resume. A refusal sends the call to the next replica at once. When all have refused, the round is
 * over, and a pause comes before the next.
 */
final class Retries {
  private static final int ROUNDS = 5;
  // An address may be a proxy, where only trying again can reach another replica.
  private static final int MISSES = 20;
  private static final long MISS_PAUSE_MILLIS = 10;

  // A failed step, or a proxy's word for a dead replica.
  private static final Set<Status.Code> BREAKS = Set.of(INTERNAL, UNKNOWN);
  private static final Set<Status.Code> PASSING =
      Set.of(UNAVAILABLE, RESOURCE_EXHAUSTED, CANCELLED);
  private static final Set<String> MISSING =
      Set.of(
          "MODEL_NOT_FOUND",
          "MODEL_NOT_LOADED",
          "MODEL_FAILED",
          "UNSUPPORTED_BY_MODEL",
          "FINGERPRINT_MISMATCH");
  private static final Metadata.Key<String> SESSION =
      Metadata.Key.of("lastword-session", Metadata.ASCII_STRING_MARSHALLER);
  private static final Metadata.Key<String> PUSHBACK =
      Metadata.Key.of("grpc-retry-pushback-ms", Metadata.ASCII_STRING_MARSHALLER);

  private final Balancer balancer;
  private final int maxResumes;
  private final Job<?, ?> job;
  private final Metadata headers;
  private final Set<Replica> tried = new HashSet<>();
  private final List<StatusRuntimeException> refusals = new ArrayList<>(); // Of this round.
  private int resumes;
  private int rounds;
  private int misses;

  Retries(Balancer balancer, int maxResumes, Job<?, ?> job, Metadata headers) {
    this.balancer = balancer;
    this.maxResumes = maxResumes;
    this.job = job;
    this.headers = headers;
  }

  /** Gives the replica for the next attempt, or null if it is too early to choose. */
  Replica nextReplica() {
    Replica replica = balancer.pick(tried);
    if (replica != null) {
      tried.add(replica);
    }
    return replica;
  }

  /** Gives the milliseconds before the next attempt, or throws the error that ends the call. */
  long pauseAfter(StatusRuntimeException error, boolean hadResponse) {
    Status.Code code = error.getStatus().getCode();
    if (hadResponse || BREAKS.contains(code)) {
      return resume(error);
    }
    if (!isMiss(error) && !PASSING.contains(code)) {
      throw error;
    }
    refusals.add(error);
    return balancer.hasUntried(tried) ? 0 : endRound();
  }

  private long endRound() {
    var error = Collections.max(refusals, Comparator.comparingInt(Retries::weight));
    int missed = (int) refusals.stream().filter(Retries::isMiss).count();
    boolean mayPass = missed < refusals.size();
    refusals.clear();
    tried.clear();
    if (missed > 0) {
      misses += missed;
      headers.discardAll(SESSION); // A proxy that hashes on it would always choose that replica.
    }
    if (isMiss(error) && misses < MISSES) {
      return ThreadLocalRandom.current().nextLong(MISS_PAUSE_MILLIS);
    }
    if (mayPass) {
      long pause = pushbackOr(backoff(rounds), error);
      if (++rounds < ROUNDS && pause >= 0) {
        return pause;
      }
    }
    if (missed > 0 && job.startOver()) {
      rounds = misses = 0;
      return 0;
    }
    if (mayPass && resumes > 0) { // Half an answer is worth a longer wait.
      return resume(error);
    }
    throw error;
  }

  private long resume(StatusRuntimeException error) {
    if (resumes == maxResumes) {
      throw error;
    }
    rounds = misses = 0;
    refusals.clear();
    if (!balancer.hasUntried(tried)) {
      tried.clear();
    }
    return backoff(resumes++);
  }

  private static boolean isMiss(StatusRuntimeException error) {
    return MISSING.contains(LastwordException.reasonOf(error));
  }

  /** A busy replica that has the model says the most, and one that is out of reach the least. */
  private static int weight(StatusRuntimeException refusal) {
    if (LastwordException.reasonOf(refusal).isEmpty()) {
      return 0;
    }
    return isMiss(refusal) ? 1 : 2;
  }

  /** The pause that the server asked for, if it did. A negative one means not to try again. */
  private static long pushbackOr(long otherwise, StatusRuntimeException error) {
    String asked = error.getTrailers() == null ? null : error.getTrailers().get(PUSHBACK);
    return asked != null && asked.matches("-?\\d{1,9}") ? Long.parseLong(asked) : otherwise;
  }

  /** Doubles from 0.1 s to 2 s. The jitter keeps callers from returning together. */
  private static long backoff(int earlierPauses) {
    double pause = Math.min(100 * Math.pow(2, earlierPauses), 2_000);
    return Math.round(pause * ThreadLocalRandom.current().nextDouble(0.8, 1.2));
  }
}
