"""Operations on tensors that several layers share."""
