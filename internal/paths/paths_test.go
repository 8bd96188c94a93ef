package paths

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry/internal/clock"
	"github.com/httpretry/httpretry/internal/testkit"
)

func begin(r *Router, host string, retry bool) *Trip {
	trip, now := new(Trip), clock.Now()
	if r.Begin(trip, host, now) {
		r.Steer(trip, &http.Request{URL: &url.URL{Host: host}}, Attempt{Start: now, Retry: retry, Resendable: true})
	}
	return trip
}

func usersRouter() *Router { return &Router{CloseIdle: func() {}} }

// fakeConn records whether it has been skipped.
type fakeConn struct {
	net.Conn
	port    int
	skipped bool
}

func (c *fakeConn) LocalAddr() net.Addr  { return &net.TCPAddr{Port: c.port} }
func (c *fakeConn) RemoteAddr() net.Addr { return nil }

func (c *fakeConn) SetWriteDeadline(time.Time) error {
	c.skipped = true
	return nil
}

func (c *fakeConn) Write([]byte) (int, error) { return 0, net.ErrClosed }

// use plays an attempt on conn, whose first header field is the one given.
func use(r *Router, conn *fakeConn, field, value string, o Outcome) *Trip {
	trip := begin(r, "api", true)
	if ctx := trip.Context(); ctx != nil {
		hooks := httptrace.ContextClientTrace(ctx)
		hooks.GotConn(httptrace.GotConnInfo{Conn: conn, Reused: true, WasIdle: true, IdleTime: time.Minute})
		hooks.WroteHeaderField(field, []string{value})
	}
	r.Report(trip, o)
	return trip
}

func TestOnlyAnHTTP1ConnectionOfOurRequestIsSkipped(t *testing.T) {
	for name, c := range map[string]struct {
		field, value string
		skipped      bool
	}{
		"HTTP/1":               {"Host", "api", true},
		"HTTP/2":               {":authority", "api", false},
		"middleware's request": {"Host", "tokens", false},
	} {
		t.Run(name, func(t *testing.T) {
			r, conn := usersRouter(), new(fakeConn)
			use(r, conn, c.field, c.value, Silent)
			use(r, conn, c.field, c.value, Unknown)
			assert.Equal(t, c.skipped, conn.skipped)
		})
	}
}

func TestSickConnectionsAmongGoodOnesNeedNoTokens(t *testing.T) {
	for name, c := range map[string]struct {
		overloaded bool
		want       int
	}{"a sick replica": {false, 20}, "failures that pass": {true, maxTokens}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r, good, skipped := usersRouter(), new(fakeConn), 0
				use(r, good, "Host", "api", Failed)
				if c.overloaded {
					use(r, good, "Host", "api", Failed)
				}
				for port := range 20 {
					sick := &fakeConn{port: 1 + port}
					for i := 0; i < 6 && !sick.skipped; i++ {
						use(r, &fakeConn{}, "Host", "api", Worked)
						use(r, sick, "Host", "api", Failed)
					}
					if sick.skipped {
						skipped++
					}
				}
				assert.InDelta(t, c.want, skipped, 1)
			})
		})
	}
}

func TestLeavingSlowsDownWhileNothingSucceeds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, conn := usersRouter(), new(fakeConn)
		leaves := func(d time.Duration) (n int) {
			for range d / (10 * time.Millisecond) {
				if use(r, conn, ":authority", "api", Failed).Closes() {
					n++
				}
				time.Sleep(10 * time.Millisecond)
			}
			return n
		}
		assert.Equal(t, maxTokens+2, leaves(5*time.Second))
		leaves(time.Minute)
		assert.Equal(t, 10, leaves(5*time.Minute))
		use(r, conn, ":authority", "api", Worked)
		assert.GreaterOrEqual(t, leaves(2*time.Second), 1, "a success speeds it up again")
	})
}

func TestPoolsAreBounded(t *testing.T) {
	r := &Router{NewPool: func() *http.Transport { return new(http.Transport) }}
	const hosts = 10 * maxPools
	for i := range hosts {
		host := strconv.Itoa(i)
		r.Report(begin(r, host, false), Silent)
		r.Report(begin(r, host, true), Worked)
	}
	assert.Len(t, r.pools.live, maxPools)
	assert.Len(t, r.pools.former, maxPools)
	assert.Nil(t, begin(r, "0", false).Via(nil), "the oldest is back on the base")
	assert.NotNil(t, begin(r, strconv.Itoa(hosts-1), false).Via(nil))
}

func TestAUsersIdleConnectionsAreSeldomClosed(t *testing.T) {
	closes := 0
	r := &Router{CloseIdle: func() { closes++ }}
	for _, host := range []string{"a", "b", "c"} {
		r.Report(begin(r, host, false), Silent)
		r.Steer(&Trip{host: host}, &http.Request{URL: &url.URL{Host: host}}, Attempt{Start: clock.Now(), Retry: true})
	}
	assert.Equal(t, 1, closes)
}

// The addresses of the dialer's tests. All but the first are stopped in its control hook.
const sick, other = "127.0.0.1", "127.0.0.2"

func TestASickAddressIsStillDialledIfNoOtherWorks(t *testing.T) {
	for name, c := range map[string]struct {
		addresses []string
		control   func(context.Context) error
		tries     int // of the other address, in three dials
	}{
		"there is no other": {addresses: []string{sick}},
		"the other refuses": {[]string{sick, other}, func(context.Context) error { return errors.New("refused") }, 3},
		"the other is a black hole": {[]string{sick, other}, func(ctx context.Context) error {
			<-ctx.Done()
			return ctx.Err()
		}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			l, err := net.Listen("tcp", sick+":0")
			require.NoError(t, err)
			defer func() { _ = l.Close() }()
			var mu sync.Mutex
			tries := 0
			dial := Dial(&net.Dialer{
				Resolver: testkit.Resolver(t, c.addresses...),
				ControlContext: func(ctx context.Context, _, address string, _ syscall.RawConn) error {
					if strings.HasPrefix(address, sick+":") {
						return nil
					}
					mu.Lock()
					defer mu.Unlock()
					tries++
					return c.control(ctx)
				},
			})
			r, name := usersRouter(), strings.Replace(l.Addr().String(), sick, "api.test", 1)
			for range 4 {
				trip, ctx := begin(r, name, false), t.Context()
				if trip.Context() != nil {
					ctx = trip.Context()
				}
				conn, err := dial(ctx, "tcp", name)
				require.NoError(t, err)
				require.NoError(t, conn.Close())
				r.Report(trip, Failed)
			}
			assert.Equal(t, c.tries, tries)
		})
	}
}
