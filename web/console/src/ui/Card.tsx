import type { ReactNode } from "react";
import { Link } from "wouter";

interface CardProps {
  href: string;
  picture: ReactNode;
  title: string;
  subtitle: string;
  description: string | null;
  tags?: string[];
}

export function Card({ href, picture, title, subtitle, description, tags = [] }: CardProps) {
  return (
    <li>
      <Link href={href} className="card">
        <div className="card-head">
          {picture}
          <div>
            <h2 className="truncate">{title}</h2>
            <p className="hint truncate">{subtitle}</p>
          </div>
        </div>
        {description && <p className="card-description">{description}</p>}
        <div className="tags">
          {tags.map((tag, index) => (
            <span key={index} className="tag truncate">
              {tag}
            </span>
          ))}
        </div>
      </Link>
    </li>
  );
}
