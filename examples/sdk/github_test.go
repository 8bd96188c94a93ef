package sdk

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/google/go-github/v93/github"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
)

const secondaryLimit = `{"message":"slow down","documentation_url":"https://docs.github.com/rest#about-secondary-rate-limits"}`

var user = reply(200, `{"login":"octocat"}`)

func gitHub(t *testing.T, s *server, rt http.RoundTripper, token string) *github.Client {
	t.Helper()
	url := s.URL + "/"
	client, err := github.NewClient(github.WithTransport(rt), github.WithAuthToken(token), github.WithURLs(&url, &url))
	require.NoError(t, err)
	return client
}

func primaryLimit(code int, resetsIn time.Duration) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		now := time.Now()
		reply(code, `{}`, "Date", now.UTC().Format(http.TimeFormat), "X-RateLimit-Limit", "5000",
			"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", strconv.FormatInt(now.Add(resetsIn).Unix(), 10))(w, r)
	}
}

func TestGitHubShortLimitsAreWaitedOut(t *testing.T) {
	for name, limit := range map[string]http.HandlerFunc{
		"primary": primaryLimit(403, time.Second), "secondary": reply(403, secondaryLimit, "Retry-After", "1"),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := serve(t, limit, user)
			began := time.Now()
			got, resp, err := gitHub(t, s, GitHubTransport(nil), "a").Users.Get(t.Context(), "")
			require.NoError(t, err)
			assert.Equal(t, "octocat", got.GetLogin())
			assert.Equal(t, 2, httpretry.Attempts(resp.Response))
			assert.GreaterOrEqual(t, time.Since(began), time.Second)
		})
	}
}

func TestGitHubTypedErrorsSurvive(t *testing.T) {
	s := serve(t, primaryLimit(429, time.Hour))
	client := gitHub(t, s, GitHubTransport(nil), "a")
	for range 2 {
		var limited *github.RateLimitError
		_, _, err := client.Users.Get(t.Context(), "")
		require.ErrorAs(t, err, &limited)
	}
	assert.EqualValues(t, 1, s.calls.Load())

	var wait time.Duration
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	ctx = httpretry.WithPolicy(ctx, httpretry.OnGiveUp(func(e httpretry.Event) { wait = e.Wait }))
	var abuse *github.AbuseRateLimitError
	_, _, err := gitHub(t, serve(t, reply(403, secondaryLimit)), GitHubTransport(nil), "a").Users.Get(ctx, "")
	require.ErrorAs(t, err, &abuse)
	assert.Equal(t, time.Minute, wait, "the wait that did not fit")

	s = serve(t, reply(403, `{"message":"forbidden"}`))
	var plain *github.ErrorResponse
	_, _, err = gitHub(t, s, GitHubTransport(nil), "a").Users.Get(ctx, "")
	require.ErrorAs(t, err, &plain)
	assert.Equal(t, "forbidden", plain.Message)
	assert.EqualValues(t, 1, s.calls.Load())
}

func TestGitHubIsPacedPerToken(t *testing.T) {
	s, rt := serve(t, primaryLimit(200, time.Hour), user), GitHubTransport(nil)
	_, _, err := gitHub(t, s, rt, "a").Users.Get(t.Context(), "")
	require.NoError(t, err)

	var held *httpretry.Error
	_, _, err = gitHub(t, s, rt, "a").Users.Get(t.Context(), "")
	require.ErrorAs(t, err, &held, "another client with the same token")
	assert.InDelta(t, time.Hour, held.Wait, float64(time.Minute))
	assert.EqualValues(t, 1, s.calls.Load())

	_, _, err = gitHub(t, s, rt, "b").Users.Get(t.Context(), "")
	require.NoError(t, err, "another token")
	_, _, err = gitHub(t, s, rt, "a").Search.Users(t.Context(), "octocat", nil)
	require.NoError(t, err, "another limit")
}

func TestGitHubQuotasAreHeldApart(t *testing.T) {
	for name, c := range map[string]struct{ spent, other string }{
		"GraphQL":                      {"/graphql", "/user"},
		"REST":                         {"/user", "/graphql"},
		"code search":                  {"/search/code", "/search/users"},
		"a repository named search":    {"/repos/o/search/issues", "/search/users"},
		"GraphQL on Enterprise Server": {"/api/graphql", "/api/v3/user"},
		"search on Enterprise Server":  {"/api/v3/search/users", "/api/v3/user"},
	} {
		t.Run(name, func(t *testing.T) {
			s := serve(t, primaryLimit(200, time.Hour), user)
			client := &http.Client{Transport: GitHubTransport(nil)}
			get := func(path string) error {
				resp, err := client.Get(s.URL + path)
				if err != nil {
					return err
				}
				return resp.Body.Close()
			}
			require.NoError(t, get(c.spent))
			require.NoError(t, get(c.other))
			var held *httpretry.Error
			require.ErrorAs(t, get(c.spent), &held)
		})
	}
}

func TestGitHubAssetUpload(t *testing.T) {
	const size = 40 << 20 // past BufferLimit
	store := func(w http.ResponseWriter, r *http.Request) {
		n, _ := io.Copy(io.Discard, r.Body)
		reply(201, fmt.Sprintf(`{"size":%d}`, n))(w, r)
	}
	upload := func(s *server) (*github.ReleaseAsset, error) {
		f, err := os.Create(filepath.Join(t.TempDir(), "asset.bin"))
		require.NoError(t, err)
		defer func() { _ = f.Close() }()
		require.NoError(t, f.Truncate(size))
		asset, _, err := gitHub(t, s, GitHubTransport(nil), "a").Repositories.UploadReleaseAsset(t.Context(), "o", "r", 1, &github.UploadOptions{Name: "a"}, f)
		return asset, err
	}

	asset, err := upload(serve(t, consumed(reply(429, `{}`, "Retry-After", "0")), store))
	require.NoError(t, err)
	assert.Equal(t, size, asset.GetSize())

	s := serve(t, consumed(reply(502, `{}`)), store)
	_, err = upload(s)
	require.Error(t, err)
	assert.EqualValues(t, 1, s.calls.Load(), "it may have been stored")
}
