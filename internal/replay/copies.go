package replay

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/httpretry/httpretry/internal/clock"
	"github.com/httpretry/httpretry/internal/digest"
)

// headLimit is how much is recorded of a body that has a GetBody and a length. Such
// a body is seldom one that middleware has replaced.
const headLimit = 256 << 10

// copies replays a stream that has a GetBody. Middleware may have replaced Body and
// left GetBody, so a retry uses a recording while there is one, and after that only
// a copy that starts with the bytes that Body gave.
//
// The copies may share one cursor, so all the old ones are closed and idle before a
// retry asks for another.
type copies struct {
	get         func() (io.ReadCloser, error)
	independent bool // the copies are known to share nothing
	original    *stream

	mu      sync.Mutex
	current *stream
	open    []*stream // the original and every copy since the last rewind
	few     [1]*stream
}

// newRequestCode identifies the GetBody functions that http.NewRequest makes.
var newRequestCode = [...]uintptr{
	getBodyCode(bytes.NewReader([]byte{0})),
	getBodyCode(bytes.NewBuffer([]byte{0})),
	getBodyCode(strings.NewReader("0")),
}

func getBodyCode(body io.Reader) uintptr {
	req, _ := http.NewRequest(http.MethodPut, "", body) // cannot fail for these arguments
	return reflect.ValueOf(req.GetBody).Pointer()
}

func newCopies(req *http.Request, limits Limits) *copies {
	s := newStream(req, limits)
	s.summed = true
	if req.ContentLength > 0 {
		s.tape.limits = Limits{Memory: min(limits.Memory, headLimit), Quota: limits.Quota}
	}
	c := &copies{get: req.GetBody, original: s, current: s, few: [1]*stream{s}}
	c.independent = slices.Contains(newRequestCode[:], reflect.ValueOf(req.GetBody).Pointer())
	c.open = c.few[:]
	return c
}

func (c *copies) streams() (current *stream, open []*stream) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.current, c.open
}

func (c *copies) attach(req *http.Request, attempt Attempt) {
	c.current.attach(req, attempt)
	ctx := req.Context()
	req.GetBody = func() (io.ReadCloser, error) {
		if !c.independent {
			_, open := c.streams()
			for _, s := range open {
				s.forget()
			}
		}
		s, err := c.copy(clock.Interrupt{Done: ctx.Done()})
		if err != nil {
			return nil, err
		}
		s.first.ctx, s.lost = context.Background(), true
		c.mu.Lock()
		defer c.mu.Unlock()
		c.open = append(c.open, s)
		return &s.first, nil
	}
}

// copy returns a new copy, having read another to see that it is the same body.
func (c *copies) copy(interrupt clock.Interrupt) (*stream, error) {
	c.original.mu.Lock()
	sent, whole := c.original.sum, c.original.whole
	c.original.mu.Unlock()
	if sent.Len > 0 {
		probe, err := c.fetch()
		if err != nil {
			return nil, err
		}
		if !startsWith(probe, sent, whole, interrupt) {
			return nil, errOther
		}
	}
	body, err := c.fetch()
	if err != nil {
		return nil, err
	}
	s := streamOf(body, c.original.length)
	s.isCopy = true
	return s, nil
}

// fetch calls GetBody, and refuses a copy that is plainly of another length.
func (c *copies) fetch() (io.ReadCloser, error) {
	body, err := c.get()
	if err != nil {
		return nil, err
	}
	var m memory
	if length := c.original.length; body == nil || length > 0 && (body == http.NoBody || m.take(body) && m.len() != length) {
		return nil, errOther
	}
	return body, nil
}

// startsWith reads and closes body. If whole is set, nothing may follow the start.
func startsWith(body io.ReadCloser, start digest.Sum, whole bool, interrupt clock.Interrupt) bool {
	defer func() { _ = body.Close() }() // it was only read
	var got digest.Sum
	if equal, _ := got.Extend(interruptible{body, interrupt}, start); !equal || !whole {
		return equal
	}
	_, err := io.ReadFull(body, make([]byte, 1))
	return err == io.EOF
}

type interruptible struct {
	io.Reader
	interrupt clock.Interrupt
}

func (r interruptible) Read(p []byte) (int, error) {
	if r.interrupt.Fired() {
		return 0, errDetached
	}
	return r.Reader.Read(p)
}

func (c *copies) canRewind() bool { return c.err() == nil }

func (c *copies) rewind(interrupt clock.Interrupt) bool {
	current, open := c.streams()
	recorded := current.rewind(interrupt)
	idle := true
	for _, s := range open {
		if s != current || !recorded {
			s.close(interrupt)
			idle = idle && !s.Sending()
		}
	}
	if !recorded {
		if !idle || c.err() != nil {
			return false
		}
		var err error
		if current, err = c.copy(interrupt); err != nil {
			return false
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.current, c.open = current, []*stream{current}
	return true
}

func (c *copies) err() error {
	_, open := c.streams()
	for _, s := range open {
		if err := s.err(); err != nil {
			return err
		}
	}
	return nil
}

func (c *copies) Sending() bool {
	_, open := c.streams()
	return slices.ContainsFunc(open, (*stream).Sending)
}

func (c *copies) Unblock() {
	_, open := c.streams()
	for _, s := range open {
		s.Unblock()
	}
}

// release leaves the copy in use to the base. It closes those that the base asked
// for and passed over, as HTTP/2 does when it finds no connection for a try.
func (c *copies) release() {
	current, open := c.streams()
	for i, s := range open {
		s.mu.Lock()
		if s != current && i < len(open)-1 && s.sum.Len == 0 && s.reader == nil {
			s.current.done = true
		}
		s.mu.Unlock()
		s.release()
	}
}

func (c *copies) close(interrupt clock.Interrupt) {
	_, open := c.streams()
	for _, s := range open {
		s.close(interrupt)
	}
}
