// Command download fetches a URL to a file, resuming whenever the connection breaks.
//
//	download [URL [FILE]]
//
// With no URL it fetches from a server of its own that keeps cutting the connection.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"os/signal"
	"path"
	"strings"
	"time"

	"github.com/httpretry/httpretry"
)

func main() {
	flag.Usage = func() { log.Print("usage: download [URL [FILE]]") }
	flag.Parse()
	log.SetFlags(0)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	var err error
	if flag.NArg() == 0 {
		err = demo(ctx, os.Stdout)
	} else {
		err = download(ctx, os.Stdout, flag.Arg(0), flag.Arg(1))
	}
	if stop(); err != nil {
		log.Fatal(err)
	}
}

// download leaves no file behind unless it is whole, and never replaces one.
func download(ctx context.Context, out io.Writer, url, name string) error {
	bar := &progress{out: out}
	client := httpretry.NewClient(
		httpretry.AttemptTimeout(30*time.Second),
		httpretry.StallTimeout(30*time.Second),
		httpretry.OnRetry(func(e httpretry.Event) {
			if e.Resuming {
				bar.resumed()
			}
		}),
	)
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	req.Header.Set("Accept-Encoding", "identity") // so that the length is known, and a resume can ask for a range
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("the server answered %d %s", resp.StatusCode, http.StatusText(resp.StatusCode))
	}

	name = cmp.Or(name, strings.Trim(path.Base(req.URL.Path), "./"), "download")
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	bar.total = resp.ContentLength
	_, err = io.Copy(io.MultiWriter(file, bar), resp.Body)
	bar.draw("\n")
	if err = errors.Join(err, file.Close()); err != nil {
		return errors.Join(err, os.Remove(name))
	}
	return nil
}
