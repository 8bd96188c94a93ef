// Package httpretry is an [http.RoundTripper] that retries what is worth retrying.
package httpretry
