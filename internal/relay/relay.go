// Package relay carries a panic from the goroutine on which it happened to the
// caller's, where it can be recovered.
package relay

import (
	"fmt"
	"log/slog"
	"runtime/debug"
)

// Panic is a panic that has been caught. The methods of a nil Panic do nothing.
type Panic struct {
	value any
	stack []byte
}

// Catch runs f, and returns its panic or nil.
func Catch(f func()) (p *Panic) {
	defer func() {
		if value := recover(); value != nil {
			p = &Panic{value, debug.Stack()}
		}
	}()
	f()
	return nil
}

// Raise panics with the original value, on the calling goroutine.
func (p *Panic) Raise() {
	if p != nil {
		panic(p.value)
	}
}

// Log is for a panic that has no caller left to reach. It gives the value's type
// alone, since the value may hold a secret.
func (p *Panic) Log() {
	if p != nil {
		slog.Error("httpretry: panic in work that was no longer wanted", "type", fmt.Sprintf("%T", p.value), "stack", string(p.stack))
	}
}
