package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"time"
)

const (
	demoSize = 16 << 20
	cutEvery = 3 << 20
)

// demo downloads from a server that cuts every response short, and checks the file.
func demo(ctx context.Context, out io.Writer) (err error) {
	content := make([]byte, demoSize)
	_, _ = rand.Read(content) // it never fails
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("ETag", `"v1"`)
		http.ServeContent(&cutter{ResponseWriter: w}, r, "", time.Time{}, bytes.NewReader(content))
	}))
	defer server.Close()

	dir, err := os.MkdirTemp("", "download-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	name := filepath.Join(dir, "demo")
	if err := download(ctx, out, server.URL, name); err != nil {
		return err
	}
	got, err := os.ReadFile(name)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(out, "same bytes as on the server:", bytes.Equal(got, content))
	return err
}

type cutter struct {
	http.ResponseWriter
	sent int
}

func (c *cutter) Write(p []byte) (int, error) {
	c.sent += len(p)
	if c.sent > cutEvery {
		panic(http.ErrAbortHandler)
	}
	time.Sleep(time.Millisecond) // slow enough to watch
	return c.ResponseWriter.Write(p)
}
