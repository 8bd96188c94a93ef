package otelhttpretry

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"strconv"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/httpretry/httpretry"
)

// outcomeOf describes a result, of which either part may be nil. By the conventions, a
// cancellation is no error, so neither is the loser of a hedge.
func outcomeOf(resp *http.Response, err error) []attribute.KeyValue {
	switch {
	case errors.Is(err, context.Canceled), err == nil && resp == nil:
		return nil
	case err != nil:
		return []attribute.KeyValue{semconv.ErrorTypeKey.String(errorType(err))}
	}
	attrs := []attribute.KeyValue{semconv.HTTPResponseStatusCode(resp.StatusCode)}
	if resp.ProtoMajor > 0 {
		attrs = append(attrs, semconv.NetworkProtocolVersion(versionOf(resp)))
	}
	if resp.StatusCode < http.StatusContinue || resp.StatusCode >= http.StatusBadRequest {
		attrs = append(attrs, semconv.ErrorTypeKey.String(strconv.Itoa(resp.StatusCode)))
	}
	return attrs
}

func versionOf(resp *http.Response) string {
	if resp.ProtoMajor > 1 {
		return strconv.Itoa(resp.ProtoMajor)
	}
	return "1." + strconv.Itoa(resp.ProtoMinor)
}

// setOutcome gives the status no description, since an error's text may quote the URL.
func setOutcome(span trace.Span, outcome []attribute.KeyValue) {
	span.SetAttributes(outcome...)
	for _, attr := range outcome {
		if attr.Key == semconv.ErrorTypeKey {
			span.SetStatus(codes.Error, "")
		}
	}
}

// errorType names the common failures, and any other by its Go type.
func errorType(err error) string {
	if gaveUp, ok := errors.AsType[*httpretry.Error](err); ok {
		if gaveUp.Attempts == 0 && gaveUp.Reason != httpretry.ReasonCanceled {
			return "rate_limited"
		}
		err = gaveUp.Err
	}
	timeout, _ := errors.AsType[net.Error](err)
	op, _ := errors.AsType[*net.OpError](err)
	switch {
	case is[*net.DNSError](err):
		return "dns"
	case timeout != nil && timeout.Timeout():
		return "timeout"
	case is[*tls.CertificateVerificationError](err):
		return "certificate"
	case op != nil && (op.Op == "dial" || op.Op == "proxyconnect"):
		return "connect"
	case op != nil, errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return "connection_lost"
	}
	return semconv.ErrorType(err).Value.AsString()
}

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

// contextError is ctx.Err, and knows of a deadline that has only just passed: Client.Timeout
// may end a request before its context does.
func contextError(ctx context.Context) error {
	if deadline, ok := ctx.Deadline(); ok && ctx.Err() == nil && time.Until(deadline) <= 0 {
		return context.DeadlineExceeded
	}
	return ctx.Err()
}
