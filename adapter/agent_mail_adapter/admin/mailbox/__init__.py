"""Operations on the files of a stopped mailbox: backup, restore, reset, repair and recover."""
