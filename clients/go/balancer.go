package lastword

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

var errClosed = status.Error(codes.Canceled, "the client was closed")

// balancer chooses the replica for each attempt. Each has its own connection, since gRPC's balancer
// cannot be told to avoid one that has refused a call.
type balancer struct {
	addresses []*address
	settings  settings

	lock     sync.Mutex
	replicas map[endpoint]*replica // With those that are no longer listed but still have calls.
	turn     int64
	isClosed bool
}

func newBalancer(addresses []string, chosen settings) (*balancer, error) {
	if len(addresses) == 0 {
		return nil, errors.New(`give at least one address, such as "127.0.0.1:8001"`)
	}
	b := &balancer{settings: chosen, replicas: map[endpoint]*replica{}}
	for _, text := range addresses {
		parsed, err := parseAddress(text)
		if err != nil {
			return nil, err
		}
		b.addresses = append(b.addresses, parsed)
	}
	// A connection that is never used costs nothing, and shows now whether gRPC takes the options.
	trial, err := connect(endpoint{target: addresses[0]}, chosen)
	if err != nil {
		return nil, err
	}
	return b, trial.close()
}

// pick gives an untried replica and counts a call on it, or nil if it is too early to choose.
//
// Serving replicas take turns. The others come last: one that is unready may still have the model,
// and if not, its refusal says more than its health does.
func (b *balancer) pick(tried []*replica) (*replica, error) {
	b.lock.Lock()
	defer b.lock.Unlock()
	listed, isComplete, err := b.update()
	if err != nil {
		return nil, err
	}
	choices := without(listed, tried)
	if len(choices) == 0 {
		choices = listed
	}
	if len(listed) > 1 || !isComplete {
		for _, each := range listed {
			each.watch()
		}
		// In this order, so that a replica whose health has just come in is not overlooked.
		isEarly := !isComplete || len(withHealth(choices, unknown)) > 0
		if healthy := withHealth(choices, serving); len(healthy) > 0 {
			choices = healthy
		} else if isEarly {
			return nil, nil
		}
	}
	chosen := slices.MinFunc(choices, func(a, b *replica) int { return cmp.Compare(a.lastTurn, b.lastTurn) })
	b.turn++
	chosen.lastTurn = b.turn
	chosen.callCount.Add(1)
	return chosen, nil
}

func (b *balancer) hasUntried(tried []*replica) bool {
	b.lock.Lock()
	defer b.lock.Unlock()
	listed, isComplete, _ := b.update()
	return !isComplete || len(without(listed, tried)) > 0
}

func (b *balancer) close() (err error) {
	b.lock.Lock()
	defer b.lock.Unlock()
	b.isClosed = true
	for _, each := range b.replicas {
		err = errors.Join(err, each.close())
	}
	clear(b.replicas)
	return err
}

// update follows the lookups, and tells whether every address has had one.
func (b *balancer) update() (listed []*replica, isComplete bool, err error) {
	if b.isClosed {
		return nil, false, errClosed
	}
	var endpoints []endpoint
	isComplete = true
	for _, each := range b.addresses {
		each.refresh()
		if found := each.endpoints.Load(); found != nil {
			endpoints = append(endpoints, *found...)
		} else {
			isComplete = false
		}
	}
	for _, to := range endpoints {
		if b.replicas[to] == nil {
			added, err := connect(to, b.settings)
			if err != nil {
				return nil, false, status.Error(codes.InvalidArgument, err.Error())
			}
			added.lastTurn = -rand.Int64() // Many short-lived clients must not all begin with the same one.
			b.replicas[to] = added
		}
		listed = append(listed, b.replicas[to])
	}
	for to, each := range b.replicas {
		if each.callCount.Load() == 0 && !slices.Contains(listed, each) {
			each.close()
			delete(b.replicas, to)
		}
	}
	return listed, isComplete, nil
}

func without(replicas, others []*replica) []*replica {
	return slices.DeleteFunc(slices.Clone(replicas), func(r *replica) bool { return slices.Contains(others, r) })
}

func withHealth(replicas []*replica, health int32) []*replica {
	return slices.DeleteFunc(slices.Clone(replicas), func(r *replica) bool { return r.health.Load() != health })
}
