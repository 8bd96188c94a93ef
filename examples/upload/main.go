// Command upload sends a file and a pipe to a server that drops each first try.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"sync/atomic"

	"github.com/httpretry/httpretry"
)

const size = 64 << 20

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() (err error) {
	server := httptest.NewServer(dropsEveryOther())
	defer server.Close()
	client := httpretry.NewClient(httpretry.SpillToDisk("", 1<<30))

	// A regular file is read again in place. The transport closes it.
	file, err := os.CreateTemp("", "upload-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.Remove(file.Name())) }()
	if err := file.Truncate(size); err != nil {
		return err
	}
	if err := put(client, server.URL, "file", file); err != nil {
		return err
	}

	// A pipe is recorded: in memory up to BufferLimit, and past that on disk.
	pr, pw := io.Pipe()
	go func() {
		_, err := pw.Write(make([]byte, size))
		pw.CloseWithError(err)
	}()
	return put(client, server.URL, "pipe", pr)
}

func put(client *http.Client, url, name string, body io.Reader) error {
	req, err := http.NewRequestWithContext(context.Background(), http.MethodPut, url, body)
	if err != nil {
		return err
	}
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	answer, err := io.ReadAll(resp.Body)
	fmt.Printf("%s: %s on attempt %d\n", name, answer, httpretry.Attempts(resp))
	return errors.Join(err, resp.Body.Close())
}

func dropsEveryOther() http.HandlerFunc {
	var calls atomic.Int32
	return func(w http.ResponseWriter, r *http.Request) {
		if calls.Add(1)%2 == 1 {
			_, _ = io.CopyN(io.Discard, r.Body, size/2)
			panic(http.ErrAbortHandler)
		}
		n, _ := io.Copy(io.Discard, r.Body)
		_, _ = fmt.Fprintf(w, "stored %d MiB", n>>20)
	}
}
