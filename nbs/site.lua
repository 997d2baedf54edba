-- nbdev turns symbol names into Markdown links even inside a signature's code block. Keep only the names.
function CodeBlock(block)
  block.text = block.text:gsub("%[(`[^`]+`)%]%b()", "%1")
  return block
end

-- nbdev's source links have no host until settings.ini has a git_url.
function Link(link)
  if link.target:match("^[./]*blob/") then
    return {}
  end
end
