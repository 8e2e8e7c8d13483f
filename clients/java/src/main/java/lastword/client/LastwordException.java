package lastword.client;

import com.google.protobuf.Any;
import com.google.protobuf.InvalidProtocolBufferException;
import com.google.rpc.ErrorInfo;
import io.grpc.Status;
import io.grpc.StatusRuntimeException;
import io.grpc.protobuf.StatusProto;
import java.util.Arrays;
import java.util.List;

/** A call was refused, or ended before its answer was whole. */
public final class LastwordException extends RuntimeException {
  private static final long serialVersionUID = 1L;

  private final Status.Code code;
  private final String reason;
  private final String partialText;
  private final int[] partialTokenIds;

  LastwordException(StatusRuntimeException failure) {
    this(failure, "", List.of());
  }

  LastwordException(StatusRuntimeException failure, String text, List<Integer> tokenIds) {
    super(failure.getMessage(), failure);
    code = failure.getStatus().getCode();
    reason = reasonOf(failure);
    partialText = text;
    partialTokenIds = tokenIds.stream().mapToInt(Integer::intValue).toArray();
  }

  /** The status code that ended the call. Never OK. */
  public Status.Code code() {
    return code;
  }

  /** The server's reason for a refusal, such as {@code MODEL_NOT_FOUND}, or else empty. */
  public String reason() {
    return reason;
  }

  /** The text of the deltas that came before the failure. */
  public String partialText() {
    return partialText;
  }

  /** The ids of the deltas that came before the failure. */
  public List<Integer> partialTokenIds() {
    return Arrays.stream(partialTokenIds).boxed().toList();
  }

  static String reasonOf(StatusRuntimeException failure) {
    try {
      for (Any detail : StatusProto.fromThrowable(failure).getDetailsList()) {
        if (detail.is(ErrorInfo.class)) {
          return detail.unpack(ErrorInfo.class).getReason();
        }
      }
      return "";
    } catch (InvalidProtocolBufferException | IllegalArgumentException garbled) {
      return ""; // Details that a proxy has mangled must not hide the status itself.
    }
  }
}
