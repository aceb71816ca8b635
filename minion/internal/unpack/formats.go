package unpack

import (
	"archive/tar"
	"archive/zip"
	"bufio"
	"bytes"
	"compress/bzip2"
	"compress/flate"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"strings"

	"github.com/ulikunitz/xz"
	"github.com/ulikunitz/xz/lzma"

	"github.com/natron-salt/natron/minion/internal/account"
)

// decompress chooses by the first bytes. zstd is left to its program, which ends with ctx.
func decompress(ctx context.Context, r *bufio.Reader) (io.Reader, error) {
	magic, _ := r.Peek(6)
	switch starts := func(prefix string) bool { return bytes.HasPrefix(magic, []byte(prefix)) }; {
	case starts("\x1f\x8b"):
		return gzip.NewReader(r)
	case starts("BZh"):
		return bzip2.NewReader(r), nil
	case starts("\xfd7zXZ\x00"):
		return xz.NewReader(r)
	case starts("\x5d\x00\x00"):
		return lzma.NewReader(r)
	case starts("\x28\xb5\x2f\xfd"):
		out, in := io.Pipe()
		program := exec.CommandContext(ctx, "zstd", "-dc")
		program.Stdin, program.Stdout = r, in
		context.AfterFunc(ctx, func() { out.Close() })
		go func() { in.CloseWithError(program.Run()) }()
		return out, nil
	}
	return r, nil
}

func (a Archive) walkTar(ctx context.Context, visit func(entry) error) error {
	f, err := os.Open(a.Path)
	if err != nil {
		return err
	}
	defer f.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	plain, err := decompress(ctx, bufio.NewReaderSize(f, 64<<10))
	if err != nil {
		return fmt.Errorf("%s is not a readable tar archive: %w", a.Path, err)
	}
	owners := ownerCache{}
	for members := tar.NewReader(plain); ; {
		h, err := members.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("%s is not a readable tar archive: %w", a.Path, err)
		}
		if h.Typeflag == tar.TypeXGlobalHeader {
			continue
		}
		e := entry{
			name: strings.TrimSuffix(h.Name, "/"), mode: h.FileInfo().Mode(), link: h.Linkname, hard: h.Typeflag == tar.TypeLink,
			modified: h.ModTime, open: func() (io.ReadCloser, error) { return io.NopCloser(members), nil },
		}
		e.uid, e.gid = owners.of(h)
		if err := visit(e); err != nil {
			return err
		}
	}
}

// ownerCache holds the ids of the names in an archive; -1 for a name that the host lacks.
type ownerCache map[[2]string][2]int

// of prefers the host's ids for the names to the numbers in the archive, as tar does.
func (c ownerCache) of(h *tar.Header) (uid, gid int) {
	key := [2]string{h.Uname, h.Gname}
	ids, known := c[key]
	if !known {
		ids = [2]int{-1, -1}
		if user, ok := account.UserNamed(h.Uname); ok {
			ids[0] = user.UID
		}
		if group, ok := account.GroupNamed(h.Gname); ok {
			ids[1] = group.GID
		}
		c[key] = ids
	}
	if uid, gid = ids[0], ids[1]; uid < 0 {
		uid = h.Uid
	}
	if gid < 0 {
		gid = h.Gid
	}
	return uid, gid
}

// ErrPassword says that a zip file is encrypted, and no password was given.
var ErrPassword = errors.New("is password-protected, but no password was specified. Please set the 'password' argument.")

const (
	zipEncrypted = 1
	maxLinkText  = 4096
)

func (a Archive) walkZip(visit func(entry) error) error {
	archive, err := zip.OpenReader(a.Path)
	if err != nil {
		return fmt.Errorf("%s is not a ZIP file: %w", a.Path, err)
	}
	defer archive.Close()
	for _, member := range archive.File {
		e := entry{name: member.Name, mode: member.Mode(), uid: -1, modified: member.Modified, open: member.Open}
		if fromUnix := member.ExternalAttrs>>16 != 0; !fromUnix {
			e.mode = e.mode&^0o022 | 0o600
		}
		if member.Flags&zipEncrypted != 0 {
			if a.Password == "" {
				return fmt.Errorf("Archive %s %w", a.Path, ErrPassword)
			}
			e.open = func() (io.ReadCloser, error) { return decrypt(member, a.Password) }
		}
		if e.mode&fs.ModeSymlink != 0 {
			content, err := e.open()
			if err != nil {
				return err
			}
			target, err := io.ReadAll(io.LimitReader(content, maxLinkText))
			if err = errors.Join(err, content.Close()); err != nil {
				return err
			}
			e.link = string(target)
		}
		if err := visit(e); err != nil {
			return err
		}
	}
	return nil
}

// zipCipher is the traditional stream cipher of PKWARE, the only one that Salt reads.
type zipCipher struct {
	io.Reader
	keys [3]uint32
}

func (z *zipCipher) feed(b byte) {
	step := func(crc uint32, b byte) uint32 { return crc32.IEEETable[byte(crc)^b] ^ crc>>8 }
	z.keys[0] = step(z.keys[0], b)
	z.keys[1] = (z.keys[1]+z.keys[0]&0xff)*134775813 + 1
	z.keys[2] = step(z.keys[2], byte(z.keys[1]>>24))
}

func (z *zipCipher) Read(p []byte) (int, error) {
	n, err := z.Reader.Read(p)
	for i := range n {
		k := z.keys[2] | 2
		p[i] ^= byte(k * (k ^ 1) >> 8)
		z.feed(p[i])
	}
	return n, err
}

// summed fails at the end of content whose checksum is wrong.
type summed struct {
	io.Reader
	have, want uint32
}

func (s *summed) Read(p []byte) (int, error) {
	n, err := s.Reader.Read(p)
	s.have = crc32.Update(s.have, crc32.IEEETable, p[:n])
	if err != nil && (!errors.Is(err, io.EOF) || s.have != s.want) {
		err = errors.New("the password is wrong, or the archive is damaged")
	}
	return n, err
}

func decrypt(member *zip.File, password string) (io.ReadCloser, error) {
	raw, err := member.OpenRaw()
	if err != nil {
		return nil, err
	}
	cipher := &zipCipher{raw, [3]uint32{0x12345678, 0x23456789, 0x34567890}}
	for _, b := range []byte(password) {
		cipher.feed(b)
	}
	const header = 12
	if _, err := io.CopyN(io.Discard, cipher, header); err != nil {
		return nil, err
	}
	switch member.Method {
	case zip.Store:
		return io.NopCloser(&summed{Reader: cipher, want: member.CRC32}), nil
	case zip.Deflate:
		return io.NopCloser(&summed{Reader: flate.NewReader(cipher), want: member.CRC32}), nil
	}
	return nil, fmt.Errorf("it is encrypted or compressed by method %d, which neither Salt nor Natron reads", member.Method)
}
