package cli

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/ebbstream/ebb/broker"
)

// parseListener reads NAME://HOST:PORT?KEY=VALUE&... The broker checks the values.
func parseListener(s string) (l broker.Listener, err error) {
	name, rest, named := strings.Cut(strings.TrimSpace(s), "://")
	listen, query, _ := strings.Cut(rest, "?")
	given, err := url.ParseQuery(query)
	if !named || err != nil {
		return l, fmt.Errorf("%q is not of the form NAME://HOST:PORT?KEY=VALUE&KEY=VALUE", s)
	}
	var secure string
	l.Name, l.Listen = name, strings.TrimSuffix(listen, "/")
	fields := map[string]*string{"advertise": &l.Advertise, "auth": (*string)(&l.Auth), "tls": &secure, "tls-cert": &l.TLSCert, "tls-key": &l.TLSKey}
	for _, key := range slices.Sorted(maps.Keys(given)) {
		switch {
		case fields[key] == nil:
			return l, fmt.Errorf("%q is not a parameter of a listener; the nearest is %s", key, nearest(key, slices.Sorted(maps.Keys(fields))))
		case len(given[key]) > 1 || given.Get(key) == "":
			return l, fmt.Errorf("%s takes one value", key)
		}
		*fields[key] = given.Get(key)
	}
	if secure == "" {
		return l, nil
	}
	if l.TLS, err = strconv.ParseBool(secure); err != nil {
		return l, fmt.Errorf("tls is %q, want true or false", secure)
	}
	if !l.TLS && (l.TLSCert != "" || l.Auth == broker.AuthMTLS) {
		return l, errors.New("tls=false does not go with a certificate or auth=mtls")
	}
	return l, nil
}
