package lastword

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"regexp"
	"strconv"
	"sync/atomic"
	"time"
)

const lookupInterval = time.Second

var (
	hostAndPort = regexp.MustCompile(`^(?:dns:///)?((?:\[[^\]]+\]|[^\s:/,\[\]]+):\d+)$`)
	grpcTarget  = regexp.MustCompile(`^([a-z][a-z\d+.-]*:/|(dns|unix|unix-abstract|passthrough):).`)
	webAddress  = regexp.MustCompile(`^https?:`)
)

// endpoint is what one connection goes to: a target of gRPC's, or else one IP address of a host:port.
type endpoint struct {
	target, ip string
}

// address is a host:port, which stands for each of the host's IP addresses, or else a target of gRPC's.
//
// Names are looked up here. gRPC would hide their replicas behind one connection, and would wait up
// to two minutes before it asked again for a name that had stopped resolving.
type address struct {
	name, host, port string
	endpoints        atomic.Pointer[[]endpoint] // Nil only until the first lookup has ended.
	isDue            atomic.Bool
}

func parseAddress(text string) (*address, error) {
	a := &address{}
	if found := hostAndPort.FindStringSubmatch(text); found != nil {
		a.name = found[1]
		a.host, a.port, _ = net.SplitHostPort(a.name)
		if port, err := strconv.ParseUint(a.port, 10, 16); err == nil && port > 0 {
			if cmp.Or(os.Getenv("HTTPS_PROXY"), os.Getenv("https_proxy")) == "" {
				a.isDue.Store(true)
			} else {
				a.endpoints.Store(a.asGiven()) // A proxy, and NO_PROXY, need the name.
			}
			return a, nil
		}
	} else if grpcTarget.MatchString(text) && !webAddress.MatchString(text) {
		a.endpoints.Store(&[]endpoint{{target: text}})
		return a, nil
	}
	return nil, fmt.Errorf(`the address %q must be host:port, such as "127.0.0.1:8001", or a gRPC target`, text)
}

// refresh starts a lookup if one is due. No call waits for a slow one, but for the first.
func (a *address) refresh() {
	if a.isDue.Swap(false) {
		go a.lookUp()
	}
}

func (a *address) lookUp() {
	defer time.AfterFunc(lookupInterval, func() { a.isDue.Store(true) })
	ips, _ := net.LookupHost(a.host)
	if len(ips) == 0 {
		// Replicas may outlive their name. For one that was never known, gRPC's error says what is wrong.
		a.endpoints.CompareAndSwap(nil, a.asGiven())
		return
	}
	var found []endpoint
	for _, ip := range ips {
		found = append(found, endpoint{target: fixedScheme + ":///" + a.name, ip: net.JoinHostPort(ip, a.port)})
	}
	a.endpoints.Store(&found)
}

func (a *address) asGiven() *[]endpoint {
	return &[]endpoint{{target: "dns:///" + a.name}}
}
