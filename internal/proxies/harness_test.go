//go:build proxies

// Package proxies tests httpretry in front of real nginx, HAProxy, Varnish and Caddy,
// which it starts on loopback. A missing server fails the test.
package proxies

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
)

// proxy is a server's command line and configuration, in which $DIR, $FRONT and
// $BACK stand for its folder, its address and the backend's. Each gives up on a
// silent backend after a second.
type proxy struct{ name, command, config string }

var (
	nginx = proxy{"nginx", "nginx -p $DIR -e stderr -c $DIR/config", `
		error_log stderr crit;
		daemon off; master_process off; pid $DIR/pid;
		events {}
		http {
			access_log off;
			types { text/plain txt; }
			default_type application/octet-stream;
			client_body_temp_path $DIR/a; proxy_temp_path $DIR/b; fastcgi_temp_path $DIR/c; uwsgi_temp_path $DIR/d; scgi_temp_path $DIR/e;
			limit_req_zone $binary_remote_addr zone=all:1m rate=20r/s;
			server {
				listen $FRONT;
				proxy_read_timeout 1s;
				location / { proxy_pass http://$BACK; }
				location /limited { limit_req zone=all burst=5 nodelay; proxy_pass http://$BACK; }
				location /limited429 { limit_req zone=all burst=5 nodelay; limit_req_status 429; proxy_pass http://$BACK; }
				location /files/ { alias $DIR/; gzip on; gzip_types text/plain; }
			}
		}`}
	haproxy = proxy{"HAProxy", "haproxy -db -f $DIR/config", `
		defaults
			mode http
			retries 0
			timeout connect 1s
			timeout client 30s
			timeout server 1s
		listen front
			bind $FRONT
			server back $BACK
		`}
	varnish = proxy{"Varnish", "varnishd -F -j none -T none -n $DIR/work -s malloc,16m -a $FRONT -b $BACK -t 0 -p default_grace=0 -p first_byte_timeout=1", ""}
	caddy   = proxy{"Caddy", "env HOME=$DIR XDG_CONFIG_HOME=$DIR XDG_DATA_HOME=$DIR caddy run --adapter caddyfile --config $DIR/config", `
		{
			admin off
			auto_https off
		}
		http://$FRONT {
			bind 127.0.0.1
			encode gzip
			handle_path /files/* {
				root * $DIR
				file_server
			}
			handle {
				reverse_proxy $BACK {
					transport http {
						response_header_timeout 1s
					}
				}
			}
		}`}
)

func eachProxy(t *testing.T, test func(t *testing.T, p proxy)) {
	t.Helper()
	for _, p := range []proxy{nginx, haproxy, varnish, caddy} {
		t.Run(p.name, func(t *testing.T) { test(t, p) })
	}
}

// start runs the proxy until the test ends, and returns its address and folder.
func (p proxy) start(t *testing.T, back string) (front, dir string) {
	t.Helper()
	l := listen(t, "127.0.0.1:0")
	front, dir = l.Addr().String(), t.TempDir()
	require.NoError(t, l.Close())
	fill := strings.NewReplacer("$DIR", dir, "$FRONT", front, "$BACK", back)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "config"), []byte(strings.TrimRight(fill.Replace(p.config), "\t")+"\n"), 0o600))

	args := strings.Fields(p.command)
	for i := range args {
		args[i] = fill.Replace(args[i])
	}
	var output bytes.Buffer
	cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &output, &output, 5*time.Second
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		if _ = cmd.Wait(); t.Failed() {
			t.Log(output.String())
		}
	})
	require.Eventually(t, func() bool {
		conn, err := net.Dial("tcp", front)
		return err == nil && conn.Close() == nil
	}, 30*time.Second, 20*time.Millisecond, "%s did not start", p.name)
	// Varnish listens before it serves.
	require.NoError(t, send(t.Context(), httpretry.NewClient(httpretry.MaxAttempts(1)), http.MethodGet, "http://"+front+"/ready").err)
	return front, dir
}

func listen(t *testing.T, addr string) net.Listener {
	t.Helper()
	l, err := net.Listen("tcp", addr)
	require.NoError(t, err)
	return l
}

// backend closes each connection after one request: on a reused one, a proxy may
// repeat a request by itself.
func backend(t *testing.T, addr string, h http.HandlerFunc) (*http.Server, string) {
	t.Helper()
	l := listen(t, addr)
	s := &http.Server{Handler: h, ReadHeaderTimeout: time.Minute}
	s.SetKeepAlivesEnabled(false)
	go func() { _ = s.Serve(l) }()
	t.Cleanup(func() { _ = s.Close() })
	return s, l.Addr().String()
}

type outcome struct {
	status, attempts int
	body             []byte
	err              error
}

func send(ctx context.Context, client *http.Client, method, url string) outcome {
	var body io.Reader
	if method == http.MethodPost {
		body = strings.NewReader("order")
	}
	req, err := http.NewRequestWithContext(ctx, method, url, body)
	if err != nil {
		return outcome{err: err}
	}
	resp, err := client.Do(req)
	if err != nil {
		return outcome{err: err}
	}
	text, err := io.ReadAll(resp.Body)
	return outcome{resp.StatusCode, httpretry.Attempts(resp), text, errors.Join(err, resp.Body.Close())}
}
