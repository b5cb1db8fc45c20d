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
// is no token, and rejects cross-site requests from a browser. It serves the status page's assets itself.
func (s *Server) checkAccess(next http.Handler) http.Handler {
	origins := http.NewCrossOriginProtection()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "no-store")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("X-Frame-Options", "DENY")

		asset, isAsset := pageAsset(r)
		switch token := s.config.Token; {
		case origins.Check(r) != nil || isCrossSiteAPICall(r):
			writeError(w, statusErrorf(http.StatusForbidden, "a page of another site may not use the admin API"))
		case token == "" && !s.isOwnHost(r.Host):
			writeError(w, statusErrorf(http.StatusForbidden,
				"%.200q is not a name of this broker: use its IP address or its advertised name, or start it with --admin-token", r.Host))
		case isAsset:
			if err := writePageFile(w, http.StatusOK, asset); err != nil {
				writeError(w, err)
			}
		case token != "" && !sameSecret(presentedToken(r), token):
			askForToken(w, r)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// askForToken answers with 401. A browser gets the status page, which asks for the token in
// a form. Neither it nor the page's own requests get a Basic challenge: the browser would
// show its login box, which can't say that a token is wrong.
func askForToken(w http.ResponseWriter, r *http.Request) {
	opensPage := r.Method == http.MethodGet && r.URL.Path == "/" && strings.Contains(r.Header.Get("Accept"), "text/html")
	if !opensPage && r.Header.Get("X-Requested-With") != pageRequester {
		w.Header().Add("WWW-Authenticate", `Basic realm="Ebb: any user name, and the admin token as the password"`)
	}
	w.Header().Add("WWW-Authenticate", "Bearer")
	if !opensPage || writePageFile(w, http.StatusUnauthorized, pageIndex) != nil {
		writeError(w, statusErrorf(http.StatusUnauthorized, "the admin token is missing or wrong"))
	}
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
