package sdk

import (
	"io"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	gitlab "gitlab.com/gitlab-org/api/client-go/v3"

	"github.com/httpretry/httpretry"
)

func TestGitLab(t *testing.T) {
	read := func(c *gitlab.Client, opts ...gitlab.RequestOptionFunc) (*gitlab.Response, error) {
		_, resp, err := c.Users.CurrentUser(opts...)
		return resp, err
	}
	post := func(c *gitlab.Client, opts ...gitlab.RequestOptionFunc) (*gitlab.Response, error) {
		_, resp, err := c.Issues.CreateIssue("p", &gitlab.CreateIssueOptions{Title: new("a title")}, opts...)
		return resp, err
	}
	commit := func(c *gitlab.Client, opts ...gitlab.RequestOptionFunc) (*gitlab.Response, error) {
		_, resp, err := c.RepositoryFiles.UpdateFile("p", "a.txt", &gitlab.UpdateFileOptions{Content: new("a")}, opts...)
		return resp, err
	}
	ok := reply(200, `{"id":1}`)
	created := func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		assert.JSONEq(t, `{"title":"a title"}`, string(body))
		reply(201, `{"id":1}`)(w, r)
	}
	limited := func(d time.Duration) http.HandlerFunc {
		return reply(429, "Retry later", "RateLimit-Remaining", "0", "RateLimit-Reset", strconv.FormatInt(time.Now().Add(d).Unix(), 10))
	}
	for name, c := range map[string]struct {
		call          func(*gitlab.Client, ...gitlab.RequestOptionFunc) (*gitlab.Response, error)
		server        *server
		status, calls int // a status of 0 means no response
	}{
		"a read rides out faults":            {read, serve(t, abort, reply(502, ""), ok), 200, 3},
		"statuses do not multiply":           {read, serve(t, reply(500, `{"message":"bug"}`)), 500, 4},
		"errors do not multiply":             {read, serve(t, abort), 0, 4},
		"a refused POST is sent again":       {post, serve(t, limited(0), created), 201, 2},
		"a POST that may have acted is not":  {post, serve(t, consumed(reply(502, "")), created), 502, 1},
		"nor one whose connection broke":     {post, serve(t, consumed(abort), created), 0, 1},
		"nor a commit":                       {commit, serve(t, consumed(reply(502, "")), ok), 502, 1},
		"a limit that lasts an hour is told": {read, serve(t, limited(time.Hour), ok), 429, 1},
	} {
		t.Run(name, func(t *testing.T) {
			client, err := GitLab("token", gitlab.WithBaseURL(c.server.URL))
			require.NoError(t, err)
			resp, err := c.call(client, gitlab.WithContext(httpretry.WithPolicy(t.Context(), noDelay)))
			assert.EqualValues(t, c.calls, c.server.calls.Load())
			switch {
			case c.status == 0:
				assert.Error(t, err)
			case c.status < 400:
				require.NoError(t, err)
				assert.Equal(t, c.status, resp.StatusCode)
			default:
				var refused *gitlab.ErrorResponse
				require.ErrorAs(t, err, &refused)
				assert.Equal(t, c.status, refused.Response.StatusCode)
			}
		})
	}
}
