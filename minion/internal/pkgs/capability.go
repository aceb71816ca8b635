package pkgs

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/natron-salt/natron/internal/lang/function"
)

// ResolveCapabilities puts packages in place of the names that are only capabilities, such as perl(JSON).
// As in Salt, it does so only with zypper, and only if the options ask for it.
func (m *Manager) ResolveCapabilities(
	ctx context.Context, targets Targets, refresh function.Opt[bool], o Options,
) error {
	z, isZypper := m.backend.(zypper)
	if !isZypper || !o.ResolveCapabilities {
		return nil
	}
	have, err := m.Inventory(ctx)
	if err != nil {
		return err
	}
	var missing []string
	for i, t := range targets {
		if have.Installed[t.Name] != nil {
			continue
		}
		provider, err := m.installedProvider(ctx, t.Name)
		if err != nil {
			return err
		} else if provider != "" {
			targets[i].Name = provider
		} else {
			missing = append(missing, t.Name)
		}
	}
	if len(missing) == 0 {
		return nil
	} else if err := cmp.Or(checkNames(missing), m.RefreshIf(ctx, refresh, o)); err != nil {
		return err
	}
	offered, err := z.search(ctx, missing, o)
	for i, t := range targets {
		if err == nil && slices.Contains(missing, t.Name) && offered[t.Name] == nil {
			targets[i].Name, err = z.provider(ctx, t.Name, o)
		}
	}
	return err
}

// installedProvider returns an installed package that provides a capability, or "".
func (m *Manager) installedProvider(ctx context.Context, capability string) (string, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.providers == nil {
		text, err := m.env.Output(ctx, "rpm", "-qa", "--queryformat", "[%{PROVIDENAME} %{=NAME}.%{=ARCH}\n]")
		if err != nil {
			return "", err
		}
		m.providers = map[string]string{}
		for line := range strings.Lines(text) {
			provided, name, _ := strings.Cut(strings.TrimSpace(line), " ")
			m.providers[provided] = name
		}
	}
	return m.Normalize(m.providers[capability]), nil
}

// provider returns the package that zypper would install for a capability, or the capability itself if there is none.
func (z zypper) provider(ctx context.Context, capability string, o Options) (string, error) {
	answer, err := z.ask(ctx, o, "search", "--provides", "--match-exact", "--type", "package", capability)
	if err != nil || len(answer.Found) == 0 {
		return capability, err
	} else if len(answer.Found) == 1 {
		return answer.Found[0].Name, nil
	}
	plan, err := z.ask(ctx, o, "install", "--dry-run", "--auto-agree-with-licenses", "--capability", capability)
	for _, s := range answer.Found {
		if slices.ContainsFunc(plan.ToInstall, func(chosen solvable) bool { return chosen.Name == s.Name }) {
			return s.Name, err
		}
	}
	return capability, err
}
