package sqldb

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

const exampleURL = "; want one such as postgres://ebb@db.example.com/ebb"

// CheckURL reports what is wrong with a PostgreSQL URL.
func CheckURL(url string) error {
	_, err := parseURL(url)
	return err
}

// parseURL never quotes the URL in an error: once it is malformed, its password
// could be anywhere.
func parseURL(url string) (*pgxpool.Config, error) {
	if !isPostgres(url) {
		return nil, errors.New("the URL does not begin with postgres://" + exampleURL)
	}
	// The rest of such a password would pass for a host or a database, which errors name.
	_, rest, _ := strings.Cut(url, "://")
	if user, rest, found := strings.Cut(rest, "@"); found && (strings.Contains(user, "/") || strings.Contains(rest, "@")) {
		return nil, errors.New("the URL has an '@' that does not end its user and password (in those write '/' as %2F, and anywhere '@' as %40)" + exampleURL)
	}
	config, err := pgxpool.ParseConfig(url)
	given := queryOf(url)
	if cause := tlsFailure(err); cause != nil {
		return nil, cmp.Or(given.checkCertificates(), given.checkKey(), cause)
	}
	if err != nil {
		return nil, errors.New("the URL or one of its parameters is malformed (special characters in a password must be percent-encoded)" + exampleURL)
	}
	conn := &config.ConnConfig.Config
	if usesTLS(conn) {
		if err := given.checkCertificates(); err != nil {
			return nil, err
		}
	}
	if conn.Password == "" {
		conn.Password, _ = given.findPassword(conn) // the server may ask for none
	}
	return config, nil
}

// explainLogin adds to a refused login why the URL's passfile gave no password.
func explainLogin(err error, url string, conn *pgconn.Config) error {
	const invalidAuthorization = "28"
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); !ok || !strings.HasPrefix(pgErr.Code, invalidAuthorization) || conn.Password != "" {
		return err
	}
	_, cause := queryOf(url).findPassword(conn)
	return errors.Join(err, cause)
}

// tlsFailure returns the cause of err if that lies with the parameters of TLS.
// Those causes quote the names of files, and nothing else of the URL.
func tlsFailure(err error) error {
	failed, ok := errors.AsType[*pgconn.ParseConfigError](err)
	if !ok {
		return nil
	}
	withoutURL := *failed
	withoutURL.ConnString = ""
	if !strings.Contains(withoutURL.Error(), "``: failed to configure TLS") { // pgx has no value for it
		return nil
	}
	return failed.Unwrap()
}

func usesTLS(conn *pgconn.Config) bool {
	return conn.TLSConfig != nil || slices.ContainsFunc(conn.Fallbacks, func(f *pgconn.FallbackConfig) bool { return f.TLSConfig != nil })
}
