// Package failover chooses among origins that serve the same thing.
//
// A [Group] is the list that the user gave. [Health] remembers which members are down,
// and a [Route] follows one call through them. The origin that the request names is
// preferred, and then the others in the order of the list.
package failover

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/httpretry/httpretry/internal/table"
)

// maxMembers lets a set of members be one word.
const maxMembers = 64

var defaultPorts = map[string]int{"http": 80, "https": 443}

// Group is a list of equivalent origins. It never changes.
type Group struct {
	scheme  string
	origins []origin
	key     table.Key
}

type origin struct {
	host string // as in a URL
	name string // without the port
	port int
	key  table.Key
}

// Parse returns the Group of two or more origins, each scheme://host[:port].
func Parse(origins []string) (*Group, error) {
	if len(origins) < 2 || len(origins) > maxMembers {
		return nil, fmt.Errorf("needs from 2 to %d origins, and has %d", maxMembers, len(origins))
	}
	g := new(Group)
	for _, text := range origins {
		if err := g.add(text); err != nil {
			return nil, fmt.Errorf("origin %q %w", withoutSecrets(text), err)
		}
	}
	return g, nil
}

func (g *Group) add(text string) error {
	u, err := url.Parse(strings.TrimSpace(text))
	switch {
	case err != nil || u.Hostname() == "" || defaultPorts[u.Scheme] == 0:
		return errors.New("must be http://host[:port] or https://host[:port]")
	case u.User != nil || u.Path != "" && u.Path != "/" || u.RawQuery != "" || u.Fragment != "":
		return errors.New("must have no user, path, query or fragment")
	case portOf(u) < 1 || portOf(u) > 65535:
		return errors.New("must have a port from 1 to 65535")
	case u.Scheme != cmp.Or(g.scheme, u.Scheme):
		return errors.New("must have the same scheme as the others")
	case g.Has(u):
		return errors.New("is listed twice")
	}
	o := origin{host: strings.ToLower(u.Host), name: strings.ToLower(u.Hostname()), port: portOf(u)}
	o.key = table.KeyOf(u.Scheme + "://" + net.JoinHostPort(o.name, strconv.Itoa(o.port)))
	g.scheme, g.origins, g.key = u.Scheme, append(g.origins, o), g.key^o.key
	return nil
}

// withoutSecrets works on text that is no URL too.
func withoutSecrets(text string) string {
	if at := strings.LastIndex(text, "@"); at >= 0 {
		user := 0
		if slashes := strings.Index(text[:at], "://"); slashes >= 0 {
			user = slashes + len("://")
		}
		text = text[:user] + "..." + text[at:]
	}
	if query := strings.IndexAny(text, "?#"); query >= 0 {
		text = text[:query+1] + "..."
	}
	return text
}

func portOf(u *url.URL) int {
	if u.Port() == "" {
		return defaultPorts[u.Scheme]
	}
	port, _ := strconv.Atoi(u.Port()) // 0 or out of range for nonsense
	return port
}

// Key is the same for groups that have the same members, in any order.
func (g *Group) Key() table.Key { return g.key }

// Has reports whether u is at one of the members.
func (g *Group) Has(u *url.URL) bool { return g.index(u) >= 0 }

func (g *Group) index(u *url.URL) int {
	if u.Scheme != g.scheme {
		return -1
	}
	name, port := u.Hostname(), portOf(u)
	return slices.IndexFunc(g.origins, func(o origin) bool { return o.port == port && strings.EqualFold(o.name, name) })
}
