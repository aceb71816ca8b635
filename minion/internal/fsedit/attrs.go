package fsedit

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// attrLetters are the attributes that Salt manages, in the order of lsattr. attrFlags has their bits, from linux/fs.h.
const attrLetters = "suSDiadAcjtTeCP"

var attrFlags = [len(attrLetters)]uint32{
	0x1, 0x2, 0x8, 0x10000, 0x10, 0x20, 0x40, 0x80, 0x4, 0x4000, 0x8000, 0x20000, extentsFlag, 0x800000, 0x20000000,
}

// extentsFlag, the letter e, says how the file is stored. It cannot be taken away.
const extentsFlag = 0x80000

// Attrs is a set of the attributes of chattr.
type Attrs uint32

// ParseAttrs reads letters such as "ia".
func ParseAttrs(letters string) (attrs Attrs, err error) {
	for _, letter := range letters {
		i := strings.IndexRune(attrLetters, letter)
		if i < 0 {
			return 0, fmt.Errorf("attrs holds '%c', which is no attribute; use some of %s", letter, attrLetters)
		}
		attrs |= Attrs(attrFlags[i])
	}
	return attrs, nil
}

func (a Attrs) String() string {
	var letters []byte
	for i, flag := range attrFlags {
		if uint32(a)&flag != 0 {
			letters = append(letters, attrLetters[i])
		}
	}
	return string(letters)
}

// Apply gives a file exactly these attributes, or under dry only looks. It returns those that the file had.
func (a Attrs) Apply(path string, dry bool) (old Attrs, differs bool, err error) {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return 0, false, err
	}
	defer file.Close()
	fd := int(file.Fd())
	flags, err := unix.IoctlGetUint32(fd, unix.FS_IOC_GETFLAGS)
	if err != nil && a == 0 { // a file system without attributes has none to remove
		return 0, false, nil
	} else if err != nil {
		return 0, false, fmt.Errorf("the file system of %s has no attributes: %w", path, err)
	}
	managed, _ := ParseAttrs(attrLetters)
	wanted := flags&^uint32(managed) | flags&extentsFlag | uint32(a)
	if wanted == flags || dry {
		return Attrs(flags), wanted != flags, nil
	}
	if err := unix.IoctlSetPointerInt(fd, unix.FS_IOC_SETFLAGS, int(wanted)); err != nil {
		return Attrs(flags), true, err
	}
	if now, _ := unix.IoctlGetUint32(fd, unix.FS_IOC_GETFLAGS); now != wanted {
		return Attrs(flags), true, fmt.Errorf("the file system keeps only '%s'", Attrs(now))
	}
	return Attrs(flags), true, nil
}
