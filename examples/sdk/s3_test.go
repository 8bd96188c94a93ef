package sdk

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go"
	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry/internal/testkit"
)

var (
	object   = strings.Repeat("0123456789", 100_000)
	slowDown = consumed(reply(503, `<Error><Code>SlowDown</Code></Error>`, "Content-Type", "application/xml"))
)

func s3Over(s *server) *s3.Client {
	return s3.New(s3.Options{
		HTTPClient: S3Client(), BaseEndpoint: &s.URL, UsePathStyle: true, Region: "test",
		Credentials: aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
			return aws.Credentials{AccessKeyID: "id", SecretAccessKey: "secret"}, nil
		}),
		Retryer: retry.AddWithMaxBackoffDelay(retry.NewStandard(), time.Millisecond),
	})
}

// fakeS3 holds the object, stored an hour ago.
func fakeS3(t *testing.T) http.HandlerFunc {
	t.Helper()
	past := gofakes3.FixedTimeSource(time.Now().Add(-time.Hour))
	backend := s3mem.New(s3mem.WithTimeSource(past))
	require.NoError(t, backend.CreateBucket("bucket"))
	fake := gofakes3.New(backend, gofakes3.WithTimeSource(past), gofakes3.WithTimeSkewLimit(0)).Server().ServeHTTP
	require.NoError(t, putObject(t, serve(t, fake), object))
	return fake
}

func putObject(t *testing.T, s *server, text string) error {
	t.Helper()
	_, err := s3Over(s).PutObject(t.Context(), &s3.PutObjectInput{Bucket: aws.String("bucket"), Key: aws.String("key"), Body: strings.NewReader(text)})
	return err
}

func getObject(t *testing.T, s *server, byteRange *string) (string, error) {
	t.Helper()
	out, err := s3Over(s).GetObject(t.Context(), &s3.GetObjectInput{Bucket: aws.String("bucket"), Key: aws.String("key"), Range: byteRange})
	if err != nil {
		return "", err
	}
	defer func() { _ = out.Body.Close() }()
	text, err := io.ReadAll(out.Body)
	return string(text), err
}

func cut(h http.HandlerFunc) http.HandlerFunc { return testkit.Cut(300_000, abort, h) }

func TestS3CutDownloadIsResumed(t *testing.T) {
	fake := fakeS3(t)
	s := serve(t, slowDown, cut(fake), slowDown, cut(fake))
	got, err := getObject(t, s, nil)
	require.NoError(t, err)
	assert.Zero(t, strings.Compare(object, got))
	assert.GreaterOrEqual(t, s.calls.Load(), int32(6))
}

// gofakes3 ignores If-Range, and sends a part of the new object.
func TestS3ReplacedObjectIsNeverSpliced(t *testing.T) {
	fake := fakeS3(t)
	direct := serve(t, fake)
	got, err := getObject(t, serve(t, cut(fake), func(w http.ResponseWriter, r *http.Request) {
		assert.NoError(t, putObject(t, direct, strings.Repeat("x", len(object))))
		fake(w, r)
	}), nil)
	require.ErrorIs(t, err, io.ErrUnexpectedEOF)
	require.ErrorContains(t, err, "the resource has changed")
	assert.True(t, strings.HasPrefix(object, got))
}

func TestS3SignedRangeIsRepeatedAsItWas(t *testing.T) {
	const signed = "bytes=10-900000"
	fake := fakeS3(t)
	got, err := getObject(t, serve(t, cut(fake), func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, signed, r.Header.Get("Range"))
		fake(w, r)
	}), aws.String(signed))
	require.NoError(t, err)
	assert.Zero(t, strings.Compare(object[10:900001], got))
}

func TestS3RetriesDoNotMultiply(t *testing.T) {
	s := serve(t, slowDown)
	var apiErr smithy.APIError
	require.ErrorAs(t, putObject(t, s, object), &apiErr)
	assert.Equal(t, "SlowDown", apiErr.ErrorCode())
	assert.EqualValues(t, 3, s.calls.Load(), "the SDK's three attempts")

	s = serve(t, abort)
	_, err := getObject(t, s, nil)
	require.Error(t, err)
	assert.EqualValues(t, 3, s.calls.Load())

	s = serve(t, slowDown, fakeS3(t))
	require.NoError(t, putObject(t, s, "new"))
	got, err := getObject(t, s, nil)
	require.NoError(t, err)
	assert.Equal(t, "new", got)
}
