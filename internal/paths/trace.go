package paths

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/http/httptrace"
	"os"
	"time"

	"github.com/httpretry/httpretry/internal/clock"
	"github.com/httpretry/httpretry/internal/table"
)

// trace follows one attempt to a host that has failed lately. It is also the attempt's
// context, by which the dialer finds it.
type trace struct {
	context.Context
	host       *host
	hooks      httptrace.ClientTrace
	authority  string // the request's Host header
	resendable bool
	plan       plan

	// The host's lock guards these.
	asked   clock.Time // when the base last looked for a connection
	conn    connection // the latest that the base chose
	address string     // of conn, or of the dial that is under way
	http1   bool       // conn is known to speak HTTP/1
	overdue bool
	// skipping says that conn has been made to fail. It becomes one of skips once
	// the failure has been seen.
	skipping bool
	skips    int
}

// connection is zero until the attempt has one.
type connection struct {
	net.Conn
	key       table.Key
	reused    bool
	idleSince clock.Time // zero if it was not idle
}

type traceKey struct{}

func newTrace(h *host, req *http.Request, resendable bool, p plan) *trace {
	t := &trace{host: h, authority: cmp.Or(req.Host, req.URL.Host), resendable: resendable, plan: p, asked: clock.Now()}
	t.hooks.GetConn = t.getConn
	t.hooks.GotConn, t.hooks.WroteHeaderField = t.gotConn, t.wroteField
	t.Context = httptrace.WithClientTrace(req.Context(), &t.hooks)
	return t
}

func (t *trace) Value(key any) any {
	if _, ok := key.(traceKey); ok {
		return t
	}
	return t.Context.Value(key)
}

func (t *trace) getConn(string) {
	t.moveOn()
	t.host.mu.Lock()
	defer t.host.mu.Unlock()
	t.asked = clock.Now()
}

// moveOn forgets a connection that has been skipped, which is not to blame for what follows.
func (t *trace) moveOn() {
	t.host.mu.Lock()
	defer t.host.mu.Unlock()
	if t.skipping {
		t.conn, t.address, t.skipping, t.skips = connection{}, "", false, t.skips+1
	}
}

func (t *trace) gotConn(info httptrace.GotConnInfo) {
	if info.Conn == nil { // a base may make up its events
		return
	}
	address := nameOf(info.Conn.RemoteAddr())
	c := connection{Conn: info.Conn, key: table.KeyOf(nameOf(info.Conn.LocalAddr()) + address), reused: info.Reused}
	t.host.mu.Lock()
	defer t.host.mu.Unlock()
	if info.WasIdle { // counted from now, a pause before this hook would make it seem fresh
		c.idleSince = t.asked.Add(-info.IdleTime)
	}
	t.conn, t.address, t.http1, t.skipping = c, address, false, false
	if !c.reused {
		delete(t.host.records, c.key) // an earlier connection had the same port
	}
}

func nameOf(addr net.Addr) string {
	if addr == nil {
		return ""
	}
	return addr.String()
}

// wroteField skips a connection that the host shuns. Only HTTP/1 has a field named
// "Host", so this attempt has the connection to itself, and the field is still in
// net/http's buffer. Its value tells our request from one that middleware makes.
func (t *trace) wroteField(name string, values []string) {
	if name != "Host" || len(values) != 1 || values[0] != t.authority {
		return
	}
	t.host.mu.Lock()
	t.http1 = true
	conn, skip := t.conn.Conn, t.resendable && t.host.shuns(t.conn)
	t.host.mu.Unlock()
	if !skip {
		return
	}
	failWrites(conn)
	_, err := conn.Write(nil) // a user's wrapper may ignore the deadline, or set its own
	t.host.mu.Lock()
	defer t.host.mu.Unlock()
	t.skipping = err != nil
}

// failWrites makes net/http drop conn with nothing sent, and take another. If it fails,
// the request goes out on conn as it would have.
func failWrites(conn net.Conn) {
	if secure, ok := conn.(*tls.Conn); ok {
		// After a write that timed out, the server could not decrypt the closing alert.
		_ = secure.Close()
		return
	}
	_ = conn.SetWriteDeadline(time.Unix(1, 0))
}

// endedBySkip reports whether err is only that of a connection that was made to fail.
func (t *trace) endedBySkip(err error) bool {
	t.host.mu.Lock()
	defer t.host.mu.Unlock()
	return t.skipping && (errors.Is(err, net.ErrClosed) || errors.Is(err, os.ErrDeadlineExceeded))
}

// dialling notes the address of a dial, unless another connection has served the attempt.
func (t *trace) dialling(address string) {
	t.host.mu.Lock()
	defer t.host.mu.Unlock()
	if t.conn.key == 0 {
		t.address = address
	}
}
