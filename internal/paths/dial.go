package paths

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/httpretry/httpretry/internal/clock"
	"github.com/httpretry/httpretry/internal/table"
)

// patience is how long the other addresses have to take a connection, once one has been
// passed over. They may be unreachable, as IPv6 often is.
const patience = 500 * time.Millisecond

var errAvoided = errors.New("httpretry: address passed over, since it failed lately")

// Dial returns a function that dials as d does, but tries last the addresses at which
// the host of a traced attempt has failed. It passes over them in the dialer's control
// hook, so resolving and Happy Eyeballs stay the standard ones.
func Dial(d *net.Dialer) func(ctx context.Context, network, address string) (net.Conn, error) {
	return (&dialer{standard: d}).dial
}

type dialer struct {
	standard *net.Dialer
	last     table.Table[atomic.Value] // for each name, the address that it last led to
}

func (d *dialer) dial(ctx context.Context, network, name string) (conn net.Conn, err error) {
	last := d.last.Obtain(table.KeyOf(name), clock.Now(), nil)
	if t, traced := ctx.Value(traceKey{}).(*trace); traced {
		previous, _ := last.Load().(string)
		conn, err = d.dialAround(ctx, t, network, name, previous)
	} else {
		conn, err = d.standard.DialContext(ctx, network, name)
	}
	if err == nil {
		last.Store(nameOf(conn.RemoteAddr()))
	}
	return conn, err
}

func (d *dialer) dialAround(ctx context.Context, t *trace, network, name, previous string) (net.Conn, error) {
	h := t.host
	h.mu.Lock()
	avoided := h.addresses.avoided(previous, clock.Now())
	h.mu.Unlock()

	var tried []string // guarded, like impatience, by the host's lock
	var impatience *time.Timer
	others, cancel := context.WithCancel(ctx)
	defer cancel()
	conn, err := d.vetted(others, t, network, name, func(address string) bool {
		_, avoid := avoided[address]
		if !avoid {
			tried = append(tried, address)
		} else if impatience == nil {
			impatience = time.AfterFunc(patience, cancel)
		}
		return !avoid
	})

	h.mu.Lock()
	passedOver := impatience != nil
	if passedOver {
		impatience.Stop()
	}
	again := err != nil && passedOver && ctx.Err() == nil
	if again && others.Err() != nil {
		h.addresses.markUnreachable(tried, clock.Now())
	} else if again {
		h.addresses.startAgain()
	}
	h.mu.Unlock()
	if !again {
		return conn, err
	}
	return d.vetted(ctx, t, network, name, func(string) bool { return true })
}

// vetted dials only the addresses that allow accepts, and tells t which one it is at,
// since a handshake that fails reports no connection. allow runs under the host's lock.
func (d *dialer) vetted(ctx context.Context, t *trace, network, name string, allow func(address string) bool) (net.Conn, error) {
	own := *d.standard
	own.ControlContext = func(ctx context.Context, network, address string, c syscall.RawConn) error {
		t.host.mu.Lock()
		allowed := allow(address)
		t.host.mu.Unlock()
		if !allowed {
			return errAvoided
		}
		t.dialling(address)
		return d.control(ctx, network, address, c)
	}
	conn, err := own.DialContext(ctx, network, name)
	if err == nil {
		t.dialling(nameOf(conn.RemoteAddr()))
	}
	return conn, err
}

// control runs the user's hook, as the standard dialer would.
func (d *dialer) control(ctx context.Context, network, address string, c syscall.RawConn) error {
	switch {
	case d.standard.ControlContext != nil:
		return d.standard.ControlContext(ctx, network, address, c)
	case d.standard.Control != nil:
		return d.standard.Control(network, address, c)
	}
	return nil
}
