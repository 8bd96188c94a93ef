package otelhttpretry

import (
	"cmp"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
)

const (
	// other is the conventions' name for the values that have none of their own.
	other = "_OTHER"
	// maxText is room for any DNS name and a port.
	maxText = 260
)

// methods are those that attributes and span names may show.
type methods []string

// knownMethods reads the variable that the conventions prescribe.
func knownMethods() methods {
	list := cmp.Or(os.Getenv("OTEL_INSTRUMENTATION_HTTP_KNOWN_METHODS"), "GET,HEAD,POST,PUT,PATCH,DELETE,CONNECT,OPTIONS,TRACE,QUERY")
	return strings.Fields(strings.ReplaceAll(list, ",", " "))
}

func (m methods) of(req *http.Request) string {
	if method := cmp.Or(req.Method, http.MethodGet); slices.Contains(m, method) {
		return method
	}
	return other
}

func (m methods) spanName(req *http.Request) string {
	if method := m.of(req); method != other {
		return method
	}
	return "HTTP"
}

// describe returns the attributes that a span starts with. url.full is only the
// origin, since paths hold secrets as often as queries do.
func (m methods) describe(req *http.Request) []attribute.KeyValue {
	method := m.of(req)
	attrs := append(serverOf(req.URL), semconv.HTTPRequestMethodKey.String(method), semconv.URLFull(clean(req.URL.Scheme+"://"+req.URL.Host)))
	if method == other {
		attrs = append(attrs, semconv.HTTPRequestMethodOriginal(clean(cmp.Or(req.Method, http.MethodGet))))
	}
	return attrs
}

var defaultPorts = map[string]string{"http": "80", "https": "443"}

func serverOf(u *url.URL) []attribute.KeyValue {
	attrs := []attribute.KeyValue{semconv.ServerAddress(clean(u.Hostname()))}
	if port, err := strconv.Atoi(cmp.Or(u.Port(), defaultPorts[u.Scheme])); err == nil {
		attrs = append(attrs, semconv.ServerPort(port))
	}
	return attrs
}

// clean makes text fit to export: one invalid byte can fail a whole batch or scrape.
func clean(text string) string { return strings.ToValidUTF8(text[:min(len(text), maxText)], "?") }
