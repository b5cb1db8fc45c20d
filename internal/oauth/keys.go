package oauth

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
)

const (
	// keysMaxAge is how long a key that the issuer has withdrawn is still accepted.
	keysMaxAge = 5 * time.Minute
	// fetchInterval is the least time between two fetches, which anyone can cause with a forged token.
	fetchInterval = time.Second
	fetchTimeout  = 5 * time.Second
	maxDocument   = 1 << 20
	maxKeys       = 100
)

// CheckURL refuses an address from which someone on the network could supply the keys.
func CheckURL(text string) error {
	u, err := url.Parse(text)
	if err != nil || u.Host == "" || u.User != nil {
		return errors.New("want a URL without a user, such as https://login.example.com")
	}
	ip, _ := netip.ParseAddr(u.Hostname())
	if u.Scheme != "https" && (u.Scheme != "http" || !ip.IsLoopback() && u.Hostname() != "localhost") {
		return fmt.Errorf("%q is neither https:// nor on loopback", text)
	}
	return nil
}

// keySet is a cache of an issuer's keys. It keeps the last ones while the issuer is away.
type keySet struct {
	issuer   string
	client   *http.Client
	logger   *slog.Logger
	fetching chan struct{} // a lock
	latest   atomic.Pointer[fetch]
}

// fetch is the outcome of the last attempt.
type fetch struct {
	began time.Time
	keys  []jose.JSONWebKey // the earlier ones, after an error
	err   error
}

func newKeySet(issuer string, logger *slog.Logger) *keySet {
	s := &keySet{issuer: issuer, logger: logger, fetching: make(chan struct{}, 1), client: &http.Client{
		Timeout:       fetchTimeout,
		Transport:     &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	s.latest.Store(new(fetch))
	return s
}

// verify refuses a token only by keys that were fetched after the call, as the issuer may just
// have added one, and clients don't retry a refusal.
func (s *keySet) verify(ctx context.Context, token *jwt.JSONWebToken) error {
	if known := s.latest.Load(); time.Since(known.began) < keysMaxAge && known.hasSigned(token) {
		return nil
	}
	fresh, err := s.refresh(ctx)
	switch {
	case err != nil:
		return err
	case fresh.hasSigned(token):
		return nil
	case fresh.err != nil:
		return fresh.err
	}
	return fmt.Errorf("%w: it is not signed with one of the issuer's keys", ErrInvalid)
}

func (f *fetch) hasSigned(token *jwt.JSONWebToken) bool {
	id := token.Headers[0].KeyID
	return slices.ContainsFunc(f.keys, func(key jose.JSONWebKey) bool { return (id == "" || id == key.KeyID) && token.Claims(key) == nil })
}

// refresh returns a fetch that began after the call. All who wait share it.
func (s *keySet) refresh(ctx context.Context) (*fetch, error) {
	called := time.Now()
	select {
	case s.fetching <- struct{}{}:
		defer func() { <-s.fetching }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	last := s.latest.Load()
	if last.began.After(called) {
		return last, nil
	}
	select {
	case <-time.After(time.Until(last.began.Add(fetchInterval))):
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	next := &fetch{began: time.Now()}
	if next.keys, next.err = s.download(ctx); ctx.Err() != nil {
		return nil, ctx.Err()
	}
	if next.err != nil {
		next.keys, next.err = last.keys, fmt.Errorf("fetch the keys of the OAuth issuer: %w", next.err)
	}
	if next.err != nil && last.err == nil {
		s.logger.Warn("can't fetch the OAuth issuer's keys, so only known ones are accepted", "error", next.err, "keys", len(next.keys))
	}
	s.latest.Store(next)
	return next, nil
}

// download finds the keys by OpenID Connect Discovery, and skips those that verify no signature.
func (s *keySet) download(ctx context.Context) (keys []jose.JSONWebKey, err error) {
	provider, err := getJSON[struct {
		Issuer string `json:"issuer"`
		Keys   string `json:"jwks_uri"`
	}](ctx, s.client, strings.TrimSuffix(s.issuer, "/")+"/.well-known/openid-configuration")
	if err != nil {
		return nil, err
	}
	if provider.Issuer != s.issuer {
		return nil, fmt.Errorf("it calls itself %.200q, and not %q", provider.Issuer, s.issuer)
	}
	if err := CheckURL(provider.Keys); err != nil {
		return nil, fmt.Errorf("its jwks_uri: %w", err)
	}
	set, err := getJSON[struct{ Keys []json.RawMessage }](ctx, s.client, provider.Keys)
	for _, text := range set.Keys {
		var key jose.JSONWebKey
		if key.UnmarshalJSON(text) == nil && key.IsPublic() && key.Use != "enc" && len(keys) < maxKeys {
			keys = append(keys, key)
		}
	}
	if err == nil && len(keys) == 0 {
		err = fmt.Errorf("%q has no public key for signatures", provider.Keys)
	}
	return keys, err
}

func getJSON[Document any](ctx context.Context, client *http.Client, address string) (document Document, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return document, err
	}
	response, err := client.Do(request)
	if err != nil {
		return document, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return document, fmt.Errorf("%q answered with the status %d", address, response.StatusCode)
	}
	if err := json.NewDecoder(io.LimitReader(response.Body, maxDocument)).Decode(&document); err != nil {
		return document, fmt.Errorf("read %q: %w", address, err)
	}
	return document, nil
}
