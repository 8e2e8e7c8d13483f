package lastword.client;

import static java.util.concurrent.TimeUnit.SECONDS;

import java.net.InetAddress;
import java.net.UnknownHostException;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.regex.Pattern;

/**
 * A {@code host:port}, which stands for each of the host's IP addresses, or else a gRPC target.
 *
 * <p>Names are looked up here. gRPC would hide their replicas behind one channel, and would wait up
 * to two minutes before it asked again for a name that had stopped resolving.
 */
final class Address {
  private static final long LOOKUP_SECONDS = 1;
  private static final Pattern HOST_AND_PORT =
      Pattern.compile("(?:dns:///)?(([\\w.-]+|\\[[\\p{XDigit}:.]+]):(\\d{1,5}))");
  private static final Pattern TARGET = Pattern.compile("(?!https?:)([a-z][a-z\\d+.-]*:/|unix:).+");

  /**
   * What one channel connects to.
   *
   * @param authority the name that a certificate must be valid for, or null for the target's
   */
  record Endpoint(String target, String authority) {}

  private final AtomicBoolean isDue = new AtomicBoolean();
  private volatile List<Endpoint> endpoints = List.of();
  private String name;
  private String host;
  private int port;

  Address(String text) {
    var match = HOST_AND_PORT.matcher(text);
    port = match.matches() ? Integer.parseInt(match.group(3)) : 0;
    if (port > 0 && port < 65_536) {
      name = match.group(1);
      host = match.group(2);
      if (System.getProperty("https.proxyHost") == null) {
        isDue.set(true);
      } else {
        leaveToGrpc(); // A proxy, and its list of exceptions, need the name.
      }
    } else if (!match.matches() && TARGET.matcher(text).matches()) {
      endpoints = List.of(new Endpoint(text, null));
    } else {
      throw new IllegalArgumentException(
          "\"%s\" is not an address: write host:port, such as 127.0.0.1:8001, or a gRPC target"
              .formatted(text));
    }
  }

  /** Empty only until the first lookup has ended. No call waits for a later one. */
  List<Endpoint> endpoints() {
    if (isDue.getAndSet(false)) {
      var thread = new Thread(this::lookUp, "lastword-lookup");
      thread.setDaemon(true);
      thread.start();
    }
    return endpoints;
  }

  private void lookUp() {
    try {
      endpoints = Arrays.stream(InetAddress.getAllByName(host)).map(this::endpointAt).toList();
    } catch (UnknownHostException | SecurityException unknown) {
      // Replicas may outlive their name. For one that was never known, gRPC's error says why.
      if (endpoints.isEmpty()) {
        leaveToGrpc();
      }
    }
    CompletableFuture.delayedExecutor(LOOKUP_SECONDS, SECONDS, Runnable::run)
        .execute(() -> isDue.set(true));
  }

  private Endpoint endpointAt(InetAddress ip) {
    String number = ip.getHostAddress();
    return new Endpoint((number.contains(":") ? "[" + number + "]" : number) + ":" + port, name);
  }

  private void leaveToGrpc() {
    endpoints = List.of(new Endpoint(name, null));
  }
}
