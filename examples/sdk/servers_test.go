package sdk

// Real servers and middleware whose habits could make a retry do harm.

import (
	"bytes"
	"context"
	"crypto/rand"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-chi/chi/v5/middleware"
	"github.com/gofiber/fiber/v2"
	"github.com/gofiber/fiber/v2/middleware/timeout"
	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"github.com/klauspost/compress/gzhttp"
	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/testkit"
)

func listen(t *testing.T) net.Listener {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	return l
}

// Version 2 answers 408 once the handler has run.
func TestAPostThatFiberTimesOutIsAppliedOnce(t *testing.T) {
	var applied atomic.Int32
	app, l := fiber.New(fiber.Config{DisableStartupMessage: true}), listen(t)
	app.Post("/", timeout.NewWithContext(func(c *fiber.Ctx) error {
		applied.Add(1)
		<-c.UserContext().Done()
		return c.UserContext().Err()
	}, 20*time.Millisecond))
	go func() { _ = app.Listener(l) }()
	t.Cleanup(func() { _ = app.Shutdown() })

	assert.Equal(t, 408, statusOf(t, httpretry.NewTransport(nil), http.MethodPost, "http://"+l.Addr().String(), strings.NewReader("order")))
	assert.EqualValues(t, 1, applied.Load())
}

func TestAPostWhoseReplyIsTooLargeForGRPCGatewayIsAppliedOnce(t *testing.T) {
	var applied atomic.Int32
	backend, l := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		if err := stream.RecvMsg(new(text)); err != nil {
			return err
		}
		applied.Add(1)
		return stream.SendMsg(&text{Value: strings.Repeat("x", 5<<20)})
	})), listen(t)
	go func() { _ = backend.Serve(l) }()
	t.Cleanup(backend.Stop)
	conn, err := grpc.NewClient("passthrough:///"+l.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })

	// The handler does what the generated ones do.
	mux := runtime.NewServeMux()
	require.NoError(t, mux.HandlePath(http.MethodPost, "/orders", func(w http.ResponseWriter, r *http.Request, _ map[string]string) {
		_, marshaler := runtime.MarshalerForRequest(mux, r)
		ctx, reply := runtime.NewServerMetadataContext(r.Context(), runtime.ServerMetadata{}), new(text)
		if err := conn.Invoke(ctx, procedure, new(text), reply); err != nil {
			runtime.HTTPError(ctx, mux, marshaler, w, r, err)
			return
		}
		runtime.ForwardResponseMessage(ctx, mux, marshaler, w, r, reply)
	}))
	assert.Equal(t, 429, statusOf(t, httpretry.NewTransport(nil), http.MethodPost, serve(t, mux.ServeHTTP).URL+"/orders", strings.NewReader("{}")))
	assert.EqualValues(t, 1, applied.Load())
}

func TestADownloadThatChiCompressesIsNotSpliced(t *testing.T) {
	content := make([]byte, 1<<20)
	_, _ = rand.Read(content)
	compressed := middleware.Compress(5)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("ETag", `"1"`)
		http.ServeContent(w, r, "a.txt", time.Time{}, bytes.NewReader(content))
	})).ServeHTTP
	s := serve(t, compressed, testkit.Cut(300_000, abort, compressed), compressed)
	_, want, err := send(t, s.Client().Transport, http.MethodGet, s.URL, nil, "Accept-Encoding", "gzip")
	require.NoError(t, err)
	_, got, err := send(t, httpretry.NewTransport(nil), http.MethodGet, s.URL, nil, "Accept-Encoding", "gzip")
	require.NoError(t, err)
	assert.True(t, got == want, "wrong bytes") //nolint:testifylint // Equal would print them
	assert.EqualValues(t, 3, s.calls.Load())
}

func TestGzhttpInTheBase(t *testing.T) {
	page := strings.Repeat("page ", 1000)
	slowFailure := func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Encoding", "zstd")
		w.WriteHeader(http.StatusServiceUnavailable)
		encoder, _ := zstd.NewWriter(w)
		_, _ = io.WriteString(encoder, page)
		_ = encoder.Flush()
		testkit.Flush(w)
		ctx, cancel := context.WithTimeout(r.Context(), time.Second)
		defer cancel()
		<-ctx.Done()
	}
	s := serve(t, slowFailure, slowFailure, testkit.Compress(reply(200, page)))
	code, body, err := send(t, httpretry.NewTransport(gzhttp.Transport(s.Client().Transport)), http.MethodGet, s.URL, nil)
	require.NoError(t, err)
	assert.Equal(t, 200, code)
	assert.Equal(t, page, body)
}
