package lastword.client;

import io.grpc.ChannelCredentials;
import io.grpc.ManagedChannel;
import io.grpc.Status;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Comparator;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import lastword.client.Address.Endpoint;
import lastword.client.Replica.Health;

/**
 * Chooses the replica for each attempt. Each has its own channel, since gRPC's balancer cannot be
 * told to avoid one that has refused a call.
 */
final class Balancer {
  private final List<Address> addresses;
  private final ChannelCredentials credentials;
  private final Map<Endpoint, Replica> replicas = new HashMap<>();
  private final List<ManagedChannel> retired = new ArrayList<>();
  private long turn;
  private boolean isClosed;

  Balancer(List<Address> addresses, ChannelCredentials credentials) {
    this.addresses = addresses;
    this.credentials = credentials;
    update(); // So that a target which gRPC does not take is an error now.
  }

  /**
   * Gives an untried replica, or null if it is too early to choose.
   *
   * <p>Serving replicas take turns. The others come last: one that is unready may still have the
   * model, and if not, its refusal says more than its health does.
   */
  synchronized Replica pick(Set<Replica> tried) {
    boolean isComplete = update();
    var choices = new ArrayList<>(replicas.values());
    if (!tried.containsAll(choices)) {
      choices.removeAll(tried);
    }
    if (replicas.size() > 1 || !isComplete) {
      replicas.values().forEach(Replica::watch);
      // In this order, so that a replica whose health has just come in is not overlooked.
      boolean isEarly = !isComplete || has(choices, Health.UNKNOWN);
      var serving = choices.stream().filter(each -> each.health() == Health.SERVING).toList();
      if (!serving.isEmpty()) {
        choices.retainAll(serving);
      } else if (isEarly) {
        return null;
      }
    }
    Replica chosen = Collections.min(choices, Comparator.comparingLong(each -> each.lastTurn));
    chosen.lastTurn = ++turn;
    return chosen;
  }

  synchronized boolean hasUntried(Set<Replica> tried) {
    return !update() || !tried.containsAll(replicas.values());
  }

  synchronized void checkOpen() {
    if (isClosed) {
      throw Status.CANCELLED.withDescription("the client was closed").asRuntimeException();
    }
  }

  synchronized void close() {
    isClosed = true;
    replicas.values().forEach(replica -> retired.add(replica.retire()));
    retired.forEach(ManagedChannel::shutdownNow);
  }

  /** Follows the lookups, and says whether every address has had one. */
  private boolean update() {
    checkOpen();
    var found = addresses.stream().map(Address::endpoints).toList();
    var listed = new HashSet<Endpoint>();
    found.forEach(listed::addAll);
    listed.forEach(each -> replicas.computeIfAbsent(each, to -> new Replica(to, credentials)));
    for (Endpoint endpoint : List.copyOf(replicas.keySet())) {
      if (!listed.contains(endpoint)) {
        retired.add(replicas.remove(endpoint).retire());
      }
    }
    retired.removeIf(ManagedChannel::isTerminated);
    return found.stream().noneMatch(List::isEmpty);
  }

  private static boolean has(List<Replica> choices, Health health) {
    return choices.stream().anyMatch(each -> each.health() == health);
  }
}
