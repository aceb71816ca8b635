#!pyobjects
Test.nop("from_objects")
