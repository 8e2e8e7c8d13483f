package lastword.client;

import com.google.protobuf.Message;
import io.grpc.MethodDescriptor;
import io.grpc.Status;
import io.grpc.StatusRuntimeException;
import lastword.v1.StopReason;

/** What a call is to get done, over however many attempts. A job does no I/O. */
abstract class Job<RequestT extends Message, ResponseT> {
  final MethodDescriptor<RequestT, ResponseT> method;
  boolean isWhole;

  /** What the present stream's {@code done} said, if that cut the work short. */
  Status cutShort;

  Job(MethodDescriptor<RequestT, ResponseT> method) {
    this.method = method;
  }

  /** Asks for all that is still missing. */
  abstract RequestT nextRequest();

  /** Records a response, and says whether the caller should see it. */
  abstract boolean receive(ResponseT response);

  /** Forgets what ties it to one version of the model, if it can. Says whether it did. */
  boolean startOver() {
    return false;
  }

  LastwordException failedWith(StatusRuntimeException failure) {
    return new LastwordException(failure);
  }

  /** Records a {@code done}, which has the last word whatever status a proxy puts after it. */
  final void end(StopReason reason, String error) {
    switch (reason) {
      case STOP_REASON_SHUTDOWN ->
          cutShort = Status.UNAVAILABLE.withDescription("the server shut down");
      case STOP_REASON_ERROR -> cutShort = Status.INTERNAL.withDescription(error);
      default -> isWhole = true;
    }
  }

  static final class Unary<RequestT extends Message, ResponseT> extends Job<RequestT, ResponseT> {
    private final RequestT request;

    Unary(MethodDescriptor<RequestT, ResponseT> method, RequestT request) {
      super(method);
      this.request = request;
    }

    @Override
    RequestT nextRequest() {
      return request;
    }

    @Override
    boolean receive(ResponseT response) {
      isWhole = true;
      return true;
    }
  }
}
