package pgratchet_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEveryCodeIsDocumented(t *testing.T) {
	manual, err := os.ReadFile("docs/errors.md")
	require.NoError(t, err)
	declaration, found := regexp.MustCompile(`fault\.Code += "([a-z_]+)"`), 0
	require.NoError(t, filepath.WalkDir(".", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ".go" {
			return err
		}
		code, err := os.ReadFile(path)
		for _, match := range declaration.FindAllSubmatch(code, -1) {
			found++
			require.True(t, regexp.MustCompile("`"+string(match[1])+"`").Match(manual), "docs/errors.md lacks %s", match[1])
		}
		return err
	}))
	require.NotZero(t, found)
}
