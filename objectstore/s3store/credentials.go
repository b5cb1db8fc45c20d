package s3store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/ebbstream/ebb/internal/s3url"
)

// profileCredentials is the SDK's chain of credentials, resolved again whenever
// the shared files change. The SDK reads them only once.
//
// Files that give no credentials, as while they are being written, leave the
// last ones in use. They never fall back to the machine's role, another identity.
type profileCredentials struct {
	loc   s3url.Location
	files sharedFiles

	mu          sync.Mutex
	provider    aws.CredentialsProvider
	fromProfile bool     // or else provider is the role of the machine or container
	seen        snapshot // of the last attempt to resolve the chain
	unusable    error    // why that attempt gave no credentials
}

// loadConfigWithProfile is loadConfig with credentials that follow the shared
// files. It returns those too, or nil if the environment overrides the files.
func loadConfigWithProfile(ctx context.Context, loc s3url.Location) (aws.Config, *profileCredentials, error) {
	files := findSharedFiles()
	seen := files.read()
	cfg, err := loadConfig(ctx, loc)
	if err != nil {
		return aws.Config{}, nil, seen.explain(err)
	}
	if comesFrom(cfg.Credentials, aws.CredentialSourceEnvVars, aws.CredentialSourceEnvVarsSTSWebIDToken) {
		return cfg, nil, nil
	}
	profile := &profileCredentials{loc: loc, files: files, provider: cfg.Credentials, seen: seen}
	profile.unusable = profile.adopt(cfg.Credentials)
	cfg.Credentials = profile
	return cfg, profile, nil
}

// Retrieve implements [aws.CredentialsProvider].
func (p *profileCredentials) Retrieve(ctx context.Context) (aws.Credentials, error) {
	credentials, err := p.current(ctx).Retrieve(ctx)
	if err != nil {
		return aws.Credentials{}, p.explain(err)
	}
	return credentials, nil
}

// current compares the files' contents, because a new key has the size of the
// old one, and times of modification are coarse.
func (p *profileCredentials) current(ctx context.Context) aws.CredentialsProvider {
	p.mu.Lock()
	defer p.mu.Unlock()
	if now := p.files.read(); now.contents != p.seen.contents {
		p.seen = now
		p.unusable = p.reload(context.WithoutCancel(ctx)) // The result outlives this request.
	}
	return p.provider
}

func (p *profileCredentials) reload(ctx context.Context) error {
	if errors.Is(p.seen.problem, errTooLarge) {
		return p.seen.problem
	}
	cfg, err := loadConfig(ctx, p.loc)
	if err != nil {
		return p.seen.explain(err)
	}
	return p.adopt(cfg.Credentials)
}

// adopt switches to provider if it comes from the files.
func (p *profileCredentials) adopt(provider aws.CredentialsProvider) error {
	if comesFrom(provider, aws.CredentialSourceIMDS, aws.CredentialSourceHTTP) {
		return p.seen.explain(errors.New("the profile has no credentials"))
	}
	p.provider, p.fromProfile = provider, true
	return nil
}

// explain adds to err where the credentials are from.
func (p *profileCredentials) explain(err error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.unusable == nil:
		return fmt.Errorf("%w; the credentials are from %s", err, p.files)
	case p.fromProfile:
		return fmt.Errorf("%w; the credentials are from before the last change to %s, which gave no new ones: %s", err, p.files, p.unusable.Error())
	}
	return fmt.Errorf("%w; the machine's role was tried, as nothing came from %s: %s", err, p.files, p.unusable.Error())
}

// comesFrom reports whether the chain behind provider begins with one of sources.
func comesFrom(provider aws.CredentialsProvider, sources ...aws.CredentialSource) bool {
	described, ok := provider.(aws.CredentialProviderSource)
	if !ok {
		return false
	}
	chain := described.ProviderSources()
	return len(chain) > 0 && slices.Contains(sources, chain[0])
}
