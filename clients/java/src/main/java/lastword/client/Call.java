package lastword.client;

import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static java.util.concurrent.TimeUnit.NANOSECONDS;

import com.google.protobuf.Message;
import io.grpc.CallOptions;
import io.grpc.Channel;
import io.grpc.ClientInterceptor;
import io.grpc.ClientInterceptors;
import io.grpc.Context;
import io.grpc.Contexts;
import io.grpc.Deadline;
import io.grpc.Metadata;
import io.grpc.MethodDescriptor.MethodType;
import io.grpc.Status;
import io.grpc.StatusRuntimeException;
import io.grpc.stub.ClientCalls;
import io.grpc.stub.MetadataUtils;
import java.time.Duration;
import java.util.Iterator;
import java.util.List;
import java.util.concurrent.CountDownLatch;

/** Makes attempts until a job is whole. One thread may read it, and any thread may close it. */
final class Call<RequestT extends Message, ResponseT> implements AutoCloseable {
  private static final int MAX_REQUEST_BYTES = 32 << 20;
  private static final long POLL_MILLIS = 2;

  /** What a client's calls have in common. {@code timeout} may be null. */
  record Settings(
      Balancer balancer, List<ClientInterceptor> interceptors, int maxResumes, Duration timeout) {}

  private final Job<RequestT, ResponseT> job;
  private final Settings settings;
  private final Metadata headers = new Metadata();
  private final Retries retries;
  private final Deadline deadline;
  private final Context.CancellableContext context = Context.current().withCancellation();
  private final CountDownLatch cancelled = new CountDownLatch(1);

  private Iterator<ResponseT> attempt;
  private boolean hasResponse;

  Call(Job<RequestT, ResponseT> job, Settings settings, Metadata metadata) {
    this.job = job;
    this.settings = settings;
    headers.merge(metadata);
    retries = new Retries(settings.balancer(), settings.maxResumes(), job, headers);
    Duration timeout = settings.timeout();
    deadline = timeout == null ? null : Deadline.after(NANOSECONDS.convert(timeout), NANOSECONDS);
    context.addListener(ignored -> cancelled.countDown(), Runnable::run);
  }

  /** Gives the next response that the caller should see, or null once the job is whole. */
  ResponseT next() {
    try {
      while (!job.isWhole) {
        ResponseT response = step();
        if (response != null && job.receive(response)) {
          return response;
        }
      }
    } catch (StatusRuntimeException failure) {
      close();
      throw job.failedWith(failure);
    }
    finish();
    return null;
  }

  @Override
  public void close() {
    context.close();
  }

  /** Reads one response, or else pauses and gives null. */
  private ResponseT step() {
    checkWanted();
    Replica replica = attempt == null ? retries.nextReplica() : null;
    if (attempt == null && replica == null) {
      pause(POLL_MILLIS);
      return null;
    }
    try {
      if (attempt == null) {
        context.run(() -> send(replica));
      }
      if (!attempt.hasNext()) {
        throw Status.UNAVAILABLE.withDescription("the stream ended early").asRuntimeException();
      }
      hasResponse = true;
      return attempt.next();
    } catch (StatusRuntimeException status) {
      attempt = null;
      checkWanted();
      var error = job.cutShort == null ? status : job.cutShort.asRuntimeException();
      pause(retries.pauseAfter(error, hasResponse));
      return null;
    }
  }

  private void send(Replica replica) {
    hasResponse = false;
    job.cutShort = null;
    RequestT request = job.nextRequest();
    if (request.getSerializedSize() > MAX_REQUEST_BYTES) {
      String format = "the request has %s bytes, and the limit is %s (32 MiB)";
      String message = format.formatted(request.getSerializedSize(), MAX_REQUEST_BYTES);
      throw Status.INVALID_ARGUMENT.withDescription(message).asRuntimeException();
    }
    Channel channel =
        ClientInterceptors.intercept(
            ClientInterceptors.intercept(replica.channel(), settings.interceptors()),
            MetadataUtils.newAttachHeadersInterceptor(headers));
    CallOptions options = CallOptions.DEFAULT.withDeadline(deadline);
    attempt =
        job.method.getType() == MethodType.UNARY
            ? List.of(ClientCalls.blockingUnaryCall(channel, job.method, options, request))
                .iterator()
            : ClientCalls.blockingServerStreamingCall(channel, job.method, options, request);
  }

  private void checkWanted() {
    if (context.isCancelled()) {
      throw Contexts.statusFromCancelled(context).asRuntimeException();
    }
    if (Thread.currentThread().isInterrupted()) {
      throw Status.CANCELLED.withDescription("the thread was interrupted").asRuntimeException();
    }
    if (deadline != null && deadline.isExpired()) {
      throw Status.DEADLINE_EXCEEDED.withDescription("the timeout has passed").asRuntimeException();
    }
    settings.balancer().checkOpen();
  }

  private void pause(long millis) {
    long left = deadline == null ? millis : deadline.timeRemaining(MILLISECONDS) + 1;
    try {
      cancelled.await(Math.min(millis, left), MILLISECONDS);
    } catch (InterruptedException interrupt) {
      Thread.currentThread().interrupt();
    }
  }

  /** Waits for the status that follows {@code done}, so that the call does not end as cancelled. */
  private void finish() {
    try {
      attempt.forEachRemaining(ignored -> {});
    } catch (StatusRuntimeException ignored) {
      // The job is whole, whatever happens to the connection now.
    }
    close();
  }
}
