package lastword.client;

import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static java.util.concurrent.TimeUnit.SECONDS;

import io.grpc.Channel;
import io.grpc.ChannelCredentials;
import io.grpc.ConnectivityState;
import io.grpc.Context;
import io.grpc.Deadline;
import io.grpc.Grpc;
import io.grpc.ManagedChannel;
import io.grpc.Status;
import io.grpc.health.v1.HealthCheckRequest;
import io.grpc.health.v1.HealthCheckResponse;
import io.grpc.health.v1.HealthGrpc;
import io.grpc.netty.shaded.io.grpc.netty.NettyChannelBuilder;
import io.grpc.netty.shaded.io.netty.channel.ChannelOption;
import io.grpc.stub.StreamObserver;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ThreadLocalRandom;
import lastword.client.Address.Endpoint;

/** The connection to one endpoint. */
final class Replica {
  private static final int MAX_REPLY_BYTES = 64 << 20;
  private static final int CONNECT_MILLIS = 5_000;
  private static final long RECONNECT_MILLIS = 1_000;
  private static final long WATCH_PAUSE_MILLIS = 500;

  enum Health {
    UNKNOWN,
    SERVING,
    NOT_SERVING
  }

  /** Random at first, since many short-lived clients must not all begin with the same replica. */
  long lastTurn = ThreadLocalRandom.current().nextLong(Long.MIN_VALUE, 0);

  private final ManagedChannel channel;
  private final Context.CancellableContext watching = Context.ROOT.withCancellation();
  private boolean isWatched;
  private volatile Health health = Health.UNKNOWN;
  private volatile Deadline nextReconnect = Deadline.after(RECONNECT_MILLIS, MILLISECONDS);

  Replica(Endpoint endpoint, ChannelCredentials credentials) {
    var builder = Grpc.newChannelBuilder(endpoint.target(), credentials);
    builder.maxInboundMessageSize(MAX_REPLY_BYTES);
    // For a target that gRPC resolves to several addresses.
    builder.defaultLoadBalancingPolicy("round_robin");
    // A host that loses power closes no connection. Only a ping finds that out, and only with the
    // last option does it do so in the handshake too.
    builder.keepAliveTime(10, SECONDS).keepAliveTimeout(10, SECONDS).keepAliveWithoutCalls(true);
    if (endpoint.authority() != null) {
      builder.overrideAuthority(endpoint.authority());
    }
    if (builder instanceof NettyChannelBuilder netty) {
      netty.withOption(ChannelOption.CONNECT_TIMEOUT_MILLIS, CONNECT_MILLIS);
    }
    channel = builder.build();
  }

  /** Gives the channel for one call. */
  Channel channel() {
    // gRPC's pause between connections grows to two minutes, and has no setting.
    if (nextReconnect.isExpired()
        && channel.getState(false) == ConnectivityState.TRANSIENT_FAILURE) {
      nextReconnect = Deadline.after(RECONNECT_MILLIS, MILLISECONDS);
      channel.resetConnectBackoff();
    }
    return channel;
  }

  Health health() {
    return health;
  }

  /** Keeps the health up to date from now on. */
  void watch() {
    if (!isWatched) {
      isWatched = true;
      watchOnce();
    }
  }

  /** Lets the calls that are under way finish. */
  ManagedChannel retire() {
    watching.close();
    return channel.shutdown();
  }

  private void watchOnce() {
    var request = HealthCheckRequest.getDefaultInstance();
    watching.run(() -> HealthGrpc.newStub(channel()).watch(request, new Watcher()));
  }

  private final class Watcher implements StreamObserver<HealthCheckResponse> {
    @Override
    public void onNext(HealthCheckResponse response) {
      boolean isServing = response.getStatus() == HealthCheckResponse.ServingStatus.SERVING;
      health = isServing ? Health.SERVING : Health.NOT_SERVING;
    }

    @Override
    public void onError(Throwable failure) {
      if (Status.fromThrowable(failure).getCode() == Status.Code.UNIMPLEMENTED) {
        health = Health.SERVING; // A proxy may not route health checks.
      } else {
        onCompleted();
      }
    }

    @Override
    public void onCompleted() {
      health = Health.NOT_SERVING;
      if (!watching.isCancelled()) {
        CompletableFuture.delayedExecutor(WATCH_PAUSE_MILLIS, MILLISECONDS, Runnable::run)
            .execute(Replica.this::watchOnce);
      }
    }
  }
}
