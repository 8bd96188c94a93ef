package retryafter

import (
	"errors"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/httpretry/httpretry/internal/clock"
)

const (
	// Numbers from these sizes up are Unix times: as delays they would be
	// over 28 years. They lie below the year 2000, where the clock of
	// testing/synctest starts.
	epochSeconds      = 9e8
	epochMilliseconds = 9e11

	// maxText and maxList bound the work spent on a date and on a list.
	maxText = 64
	maxList = 4 << 10
)

// dateLayouts are the three of HTTP and those that servers send besides.
var dateLayouts = [...]string{
	"Mon, 2 Jan 2006 15:04:05 GMT", "Monday, 2-Jan-06 15:04:05 GMT", time.ANSIC,
	"Mon, 2 Jan 2006 15:04:05 UTC", "Mon, 2 Jan 2006 15:04:05 -0700", time.RFC3339,
}

// retryAfter reads a Retry-After value. A huge number is a Unix time only if
// that is not long past; otherwise it is a huge delay.
func retryAfter(value string, h http.Header) (time.Duration, bool) {
	if at, ok := epoch(value); ok {
		if wait := at.Sub(sentAt(h)); wait > -24*time.Hour {
			return wait, true
		}
	}
	return delayOrDate(value, h)
}

// reset reads the value of a rate-limit reset header.
func reset(value string, h http.Header) (time.Duration, bool) {
	if at, ok := epoch(value); ok {
		return at.Sub(sentAt(h)), true
	}
	return delayOrDate(value, h)
}

func milliseconds(value string, _ http.Header) (time.Duration, bool) {
	n, ok := number(value)
	return clock.Scale(n, time.Millisecond), ok
}

func seconds(value string) (time.Duration, bool) {
	n, ok := number(value)
	return clock.Scale(n, time.Second), ok
}

func delayOrDate(value string, h http.Header) (time.Duration, bool) {
	if wait, ok := seconds(value); ok || len(value) > maxText {
		return wait, ok
	}
	if wait, err := time.ParseDuration(strings.ToLower(value)); err == nil {
		return wait, wait >= 0
	}
	if isDuration(value) {
		return clock.Forever, true
	}
	at, ok := Date(value)
	return at.Sub(sentAt(h)), ok
}

// isDuration reports whether value has the form of a duration, however large:
// ParseDuration fails alike for junk and for overflow.
func isDuration(value string) bool {
	_, err := time.ParseDuration(strings.Map(func(r rune) rune {
		if r >= '1' && r <= '9' {
			return '0'
		}
		return r
	}, strings.ToLower(value)))
	return err == nil && value[0] != '-'
}

// number reads a decimal that is not negative. Overflow gives +Inf.
func number(value string) (float64, bool) {
	if value == "" || value[0] == '-' || strings.Trim(value, "0123456789.eE+-") != "" {
		return 0, false // ParseFloat would also take inf, nan and hexadecimal
	}
	n, err := strconv.ParseFloat(value, 64)
	return n, err == nil || errors.Is(err, strconv.ErrRange)
}

func epoch(value string) (time.Time, bool) {
	n, ok := number(value)
	unit := time.Second
	if n >= epochMilliseconds {
		unit = time.Millisecond
	}
	return time.Unix(0, int64(clock.Scale(n, unit).Round(time.Millisecond))), ok && n >= epochSeconds
}

// Date reads a date in any form that servers send, in any letter case.
func Date(value string) (time.Time, bool) {
	if value == "" || len(value) > maxText {
		return time.Time{}, false
	}
	if at, err := time.Parse(http.TimeFormat, value); err == nil {
		return at, true
	}
	value = strings.ToUpper(strings.TrimSpace(value))
	for _, layout := range dateLayouts {
		if at, err := time.Parse(layout, value); err == nil {
			return at, true
		}
	}
	return time.Time{}, false
}

// sentAt is the server's own idea of now, which cancels clock skew.
func sentAt(h http.Header) time.Time {
	if at, ok := Date(h.Get("Date")); ok {
		return at
	}
	return time.Now()
}
