"""Operations that span several subjects, such as `status`, `doctor` and `conflicts`."""
