package lastword

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"
	"google.golang.org/grpc/status"
)

const (
	maxReplyBytes = 64 << 20
	watchPause    = 500 * time.Millisecond
	// A target in this scheme gives the name that a certificate must be valid for, but is not looked up.
	fixedScheme = "lastword"
)

// A replica's health.
const (
	unknown int32 = iota
	serving
	notServing
)

// replica is the connection to one endpoint.
type replica struct {
	conn      *grpc.ClientConn
	health    atomic.Int32
	callCount atomic.Int32
	lastTurn  int64 // The balancer's lock guards it.

	watching     sync.Once
	stopWatching context.CancelFunc
}

func connect(to endpoint, chosen settings) (*replica, error) {
	options := []grpc.DialOption{
		grpc.WithTransportCredentials(transport(chosen)),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxReplyBytes)),
		// For a target that gRPC resolves to several addresses.
		grpc.WithDefaultServiceConfig(`{"loadBalancingConfig": [{"round_robin": {}}]}`),
		// By default a replica that was down for long is tried only every two minutes.
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: time.Second, Multiplier: 1, Jitter: 0.2, MaxDelay: time.Second},
			MinConnectTimeout: 5 * time.Second,
		}),
		// A host that vanishes closes no socket. Pings turn its silence into a break that we can resume.
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Second, Timeout: 10 * time.Second}),
	}
	if to.ip != "" {
		fixed := manual.NewBuilderWithScheme(fixedScheme)
		fixed.InitialState(resolver.State{Addresses: []resolver.Address{{Addr: to.ip}}})
		options = append(options, grpc.WithResolvers(fixed))
	}
	if chosen.apiKey != "" {
		options = append(options, grpc.WithPerRPCCredentials(bearer(chosen.apiKey)))
	}
	conn, err := grpc.NewClient(to.target, append(options, chosen.dialOptions...)...)
	return &replica{conn: conn, stopWatching: func() {}}, err
}

// watch keeps the health up to date from now on.
func (r *replica) watch() {
	r.watching.Do(func() {
		ctx, cancel := context.WithCancel(context.Background())
		r.stopWatching = cancel
		go r.followHealth(ctx)
	})
}

func (r *replica) followHealth(ctx context.Context) {
	for status.Code(r.watchOnce(ctx)) != codes.Unimplemented {
		r.health.Store(notServing)
		if sleep(ctx, watchPause) != nil {
			return
		}
	}
	r.health.Store(serving) // A proxy may not route health checks.
}

func (r *replica) watchOnce(ctx context.Context) error {
	stream, err := grpc_health_v1.NewHealthClient(r.conn).Watch(ctx, &grpc_health_v1.HealthCheckRequest{})
	if err != nil {
		return err
	}
	for {
		response, err := stream.Recv()
		switch {
		case err != nil:
			return err
		case response.GetStatus() == grpc_health_v1.HealthCheckResponse_SERVING:
			r.health.Store(serving)
		default:
			r.health.Store(notServing)
		}
	}
}

func (r *replica) close() error {
	r.stopWatching()
	return r.conn.Close()
}

func transport(chosen settings) credentials.TransportCredentials {
	if chosen.tls == nil {
		return insecure.NewCredentials()
	}
	return credentials.NewTLS(chosen.tls)
}

// bearer is an API key, as credentials for each call.
type bearer string

// GetRequestMetadata leaves out health watches. They need no key, and an idle client's go on to an IP
// address that may have passed to another owner.
func (key bearer) GetRequestMetadata(ctx context.Context, _ ...string) (map[string]string, error) {
	if call, _ := credentials.RequestInfoFromContext(ctx); call.Method == grpc_health_v1.Health_Watch_FullMethodName {
		return nil, nil
	}
	return map[string]string{"authorization": "Bearer " + string(key)}, nil
}

// RequireTransportSecurity is false because a mesh or a sidecar may do the encrypting.
func (bearer) RequireTransportSecurity() bool {
	return false
}
