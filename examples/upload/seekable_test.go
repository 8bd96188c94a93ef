package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"sync/atomic"

	"github.com/httpretry/httpretry"
)

// progress knows how far its source has been read, for a progress bar to show.
type progress struct {
	source io.ReadSeeker
	offset atomic.Int64
}

func (p *progress) Read(b []byte) (int, error) {
	n, err := p.source.Read(b)
	p.offset.Add(int64(n))
	return n, err
}

func (p *progress) Seek(offset int64, whence int) (int64, error) {
	offset, err := p.source.Seek(offset, whence)
	p.offset.Store(offset)
	return offset, err
}

func putWithProgress(ctx context.Context, url string, source *bytes.Reader) error {
	bar := &progress{source: source}
	req, err := http.NewRequestWithContext(ctx, http.MethodPut, url, httpretry.Seekable(bar))
	if err != nil {
		return err
	}
	req.ContentLength = source.Size()

	resp, err := httpretry.NewClient().Do(req)
	if err != nil {
		return err
	}
	fmt.Printf("%s on attempt %d, with the bar at %d MiB\n", resp.Status, httpretry.Attempts(resp), bar.offset.Load()>>20)
	return resp.Body.Close()
}

// A wrapper that is too long to record is rewound in place, if you vouch for its Seek.
func Example_seekable() {
	server := httptest.NewServer(dropsEveryOther())
	err := putWithProgress(context.Background(), server.URL, bytes.NewReader(make([]byte, size)))
	server.Close()
	if err != nil {
		log.Fatal(err)
	}
	// Output: 200 OK on attempt 2, with the bar at 64 MiB
}
