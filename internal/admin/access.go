package admin

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// checkAccess is middleware that checks the admin token, or the Host header if there
// is no token, and rejects cross-site requests from a browser.
func (s *Server) checkAccess(next http.Handler) http.Handler {
	origins := http.NewCrossOriginProtection()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "no-store")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("X-Frame-Options", "DENY")

		switch token := s.config.Token; {
		case origins.Check(r) != nil || isCrossSiteAPICall(r):
			writeError(w, statusErrorf(http.StatusForbidden, "a page of another site may not use the admin API"))
		case token == "" && !s.isOwnHost(r.Host):
			writeError(w, statusErrorf(http.StatusForbidden,
				"%.200q is not a name of this broker: use its IP address or its advertised name, or start it with --admin-token", r.Host))
		case token != "" && !sameSecret(presentedToken(r), token):
			w.Header().Add("WWW-Authenticate", `Basic realm="Ebb: any user name, and the admin token as the password"`)
			w.Header().Add("WWW-Authenticate", "Bearer")
			writeError(w, statusErrorf(http.StatusUnauthorized, "the admin token is missing or wrong"))
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// isCrossSiteAPICall covers GET, which [http.CrossOriginProtection] allows: some
// GETs are costly, and any page can send one with an <img>. A link to the status
// page still works.
func isCrossSiteAPICall(r *http.Request) bool {
	site := r.Header.Get("Sec-Fetch-Site")
	return strings.HasPrefix(r.URL.Path, "/v1/") && (site == "cross-site" || site == "same-site")
}

// isOwnHost stops DNS rebinding: a site that points its own name at this broker
// has the same origin as far as a browser knows, but the Host header has its name.
func (s *Server) isOwnHost(hostPort string) bool {
	host := strings.TrimSuffix((&url.URL{Host: hostPort}).Hostname(), ".")
	if _, err := netip.ParseAddr(host); err == nil {
		return true
	}
	matches := func(own string) bool { return own != "" && strings.EqualFold(host, strings.TrimSuffix(own, ".")) }
	return matches("localhost") || slices.ContainsFunc(s.config.Hosts, matches)
}

func presentedToken(r *http.Request) string {
	if _, password, ok := r.BasicAuth(); ok {
		return password
	}
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(token)
	}
	return ""
}

// sameSecret compares hashes, so that its timing does not leak even the length.
func sameSecret(a, b string) bool {
	x, y := sha256.Sum256([]byte(a)), sha256.Sum256([]byte(b))
	return subtle.ConstantTimeCompare(x[:], y[:]) == 1
}
